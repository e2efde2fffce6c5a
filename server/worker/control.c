#include "server/worker/control.h"

#include <sys/stat.h>
#include <unistd.h>

#include "backends/table.h"

int shared_policy_read(struct policy *policy, int text, const char *path, struct error *err)
{
    AUTO_BUFFER struct buffer copy = {0};
    struct stat status;
    if (fstat(text, &status) < 0)
        return fail_errno(err, "cannot read the server's policy");
    size_t length = (size_t)status.st_size;
    if (pread(text, buffer_reserve(&copy, length), length, 0) != (ssize_t)length)
        return fail_errno(err, "cannot read the server's policy");
    buffer_commit(&copy, length);
    return policy_unpack(policy, path[0] ? path : NULL, &copy, backend_table, err);
}
