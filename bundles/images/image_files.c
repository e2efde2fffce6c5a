#include "bundles/images/image_files.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/wire/accounts.h"

int image_file_open(int root, const char *path, int flags)
{
    struct open_how how = {.flags = (uint64_t)(flags | O_CLOEXEC), .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int fd = -1;
    /* With RESOLVE_IN_ROOT, a ".." fails with EAGAIN if anything on the machine is mounted or renamed meanwhile. */
    for (int attempt = 0; attempt < 100 && fd < 0 && (attempt == 0 || errno == EAGAIN); attempt++)
        fd = (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
    return fd;
}

const char *image_file_read(struct arena *arena, int root, const char *path)
{
    AUTO_BUFFER struct buffer text = {0};
    struct stat status;
    struct error ignored;
    AUTO_CLOSE int fd = image_file_open(root, path, O_RDONLY | O_NONBLOCK | O_NOATIME);
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        read_fd(fd, path, ACCOUNTS_BYTES_MAX, &text, &ignored) < 0)
        return "";
    return arena_string(arena, buffer_text(&text));
}
