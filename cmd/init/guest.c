#include "cmd/init/guest.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>

#include "cmd/init/identity.h"
#include "runtime/base/files.h"

/* A volume is larger than the limit, and has a little room beyond it for its own directories. */
enum { SLACK_BYTES = 256 << 10 };

/* A shim may rewrite the mounts that it is given. */
static void check_disk_limit(uint64_t disk)
{
    static const char *const places[] = {SANDBOX_WORKSPACE, "/tmp", "/dev/shm", SANDBOX_HOME};
    /* Another account's home is elsewhere, and is mounted as the workspace is. */
    for (size_t i = 0; disk && i < COUNT_OF(places) - identity_is_nested(); i++) {
        struct statfs size;
        if (statfs(places[i], &size) < 0 || size.f_blocks == 0 ||
            size.f_bavail * (uint64_t)size.f_bsize > disk + SLACK_BYTES)
            init_fail("the runtime has not kept the disk limit on %s, so no job can run on this class", places[i]);
    }
}

/*
 * A guest is little larger than the job's limit, and by default Linux refuses an allocation that exceeds the machine.
 * If it is granted, it ends the job as out_of_memory, as on a host. This must wait for the first job, since only by
 * then has the supervisor seen that this kernel is not the host's.
 */
static void allow_overcommit(void)
{
    AUTO_CLOSE int setting = open("/proc/sys/vm/overcommit_memory", O_WRONLY | O_CLOEXEC);
    if (setting >= 0)
        write_all(setting, "1", 1);
}

void guest_prepare(const struct wire_start *start)
{
    /* With a writable root, a job may move those directories. */
    static bool has_checked;
    if (!has_checked)
        check_disk_limit(start->disk_to_check);
    has_checked |= start->disk_to_check != 0;
    if (start->kernel == KERNEL_GUEST)
        allow_overcommit();
}

uint64_t guest_oom_kills(const struct wire_start *start)
{
    AUTO_BUFFER struct buffer counters = {0};
    struct error ignored;
    if (start->kernel == KERNEL_GUEST)
        read_file(AT_FDCWD, "/proc/vmstat", 1 << 20, &counters, &ignored);
    const char *line = strstr(buffer_text(&counters), "\noom_kill ");
    return line ? strtoull(line + strlen("\noom_kill "), NULL, 10) : 0;
}
