#include "cmd/image/confine.h"

#include <errno.h>
#include <grp.h>
#include <iconv.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "bundles/images/unpacker_protocol.h"
#include "runtime/base/encoding.h"
#include "runtime/base/process.h"
#include "seccomp/confine.h"

/* This leaves room for the largest windows that zstd and xz use by default. Ordinary layers use a tenth of it. */
enum { ADDRESS_SPACE_BYTES = 384 << 20 };

static const char *const allowed_calls[] = {
    "brk",      "close",     "exit_group",    "fchmod",     "fchmodat",  "fchown",          "fchownat", "fcntl",
    "fstat",    "futex",     "ftruncate",     "getdents64", "getrandom", "linkat",          "lseek",    "madvise",
    "mkdirat",  "mknodat",   "mremap",        "munmap",     "openat",    "newfstatat",      "pread64",  "pwrite64",
    "read",     "recvmsg",   "readlinkat",    "sendto",     "statx",     "sync_file_range", "write",    "symlinkat",
    "unlinkat", "utimensat", "clock_gettime", NULL,
};

int confine(struct error *err)
{
    /* In the user namespace, these capabilities apply only to files that belong to the store's own ids. */
    const uint32_t kept = 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_FSETID;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {{.effective = kept, .permitted = kept}};

    /*
     * libarchive makes the C library load its charset and time zone settings, which happens only once. Loading them
     * before the chroot keeps it from reading them from the image.
     */
    iconv_t converter = iconv_open("ASCII", "UTF-8");
    if ((intptr_t)converter != -1)
        iconv_close(converter);
    encodings_load();
    tzset();
    umask(0);
    if (lower_rlimit(RLIMIT_AS, ADDRESS_SPACE_BYTES, ADDRESS_SPACE_BYTES) < 0 || lower_rlimit(RLIMIT_CORE, 0, 0) < 0 ||
        fchdir(UNPACKER_ROOT) < 0 || chroot(".") < 0 || unshare(CLONE_NEWNET | CLONE_NEWIPC) < 0 ||
        setns(UNPACKER_USER_NAMESPACE, CLONE_NEWUSER) < 0 || setgroups(0, NULL) < 0 || setresgid(0, 0, 0) < 0 ||
        setresuid(0, 0, 0) < 0 || syscall(SYS_capset, &header, sets) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 ||
        close(UNPACKER_ROOT) < 0 || close(UNPACKER_USER_NAMESPACE) < 0 ||
        allow_only(allowed_calls, (const char *const[]){NULL}) < 0)
        return fail_errno(err, "cannot confine the unpacker");
    return 0;
}
