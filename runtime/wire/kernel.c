#include "runtime/wire/kernel.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "runtime/base/files.h"

void kernel_identify(struct kernel_identity *kernel)
{
    struct utsname names = {0};
    *kernel = (struct kernel_identity){0};
    uname(&names);
    snprintf(kernel->release, sizeof(kernel->release), "%s", names.release);
    snprintf(kernel->version, sizeof(kernel->version), "%s", names.version);
    read_line_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", kernel->boot_id, sizeof(kernel->boot_id));
}

bool kernel_is_gvisor(const struct kernel_identity *kernel)
{
    /* gVisor reports this one date for every build. */
    static const char version[sizeof(kernel->version)] = "#1 SMP Sun Jan 10 15:06:54 PST 2016";
    return strncmp(kernel->version, version, sizeof(version)) == 0;
}

bool kernel_is_same(const struct kernel_identity *a, const struct kernel_identity *b)
{
    /* A virtual machine may boot the host's very build, but never with the host's boot id. */
    if (a->boot_id[0] && b->boot_id[0])
        return strncmp(a->boot_id, b->boot_id, sizeof(a->boot_id)) == 0;
    return strncmp(a->version, b->version, sizeof(a->version)) == 0;
}
