#include "seccomp/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "runtime/base/encoding.h"
#include "runtime/base/memory.h"
#include "runtime/base/user.h"

static const char *const basic_calls[] = {
    "brk",    "clock_gettime", "close",     "epoll_ctl",  "epoll_pwait",  "epoll_wait",      "exit_group",   "futex",
    "getpid", "getrandom",     "getrusage", "getsockopt", "gettimeofday", "madvise",         "mremap",       "munmap",
    "poll",   "ppoll",         "read",      "recvfrom",   "recvmsg",      "restart_syscall", "rt_sigreturn", "sendmsg",
    "sendto", "setsockopt",    "shutdown",  "time",       "write",        "writev",          NULL,
};

static int allow(scmp_filter_ctx filter, const char *const *calls)
{
    int outcome = 0;
    for (; outcome == 0 && *calls; calls++)
        outcome = seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(*calls), 0);
    return outcome;
}

int allow_only(const char *const *calls, const char *const *more_calls)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int outcome = filter ? allow(filter, calls) : -ENOMEM;
    if (outcome == 0)
        outcome = allow(filter, more_calls);
    if (outcome == 0)
        outcome =
            seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1, SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
    if (outcome == 0)
        outcome = seccomp_load(filter);
    seccomp_release(filter);
    errno = -outcome;
    return outcome < 0 ? -1 : 0;
}

int confine_self(uint32_t id, const char *const *more_calls, struct error *err)
{
    tzset();
    encodings_load();
    if (unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0 ||
        mount("tmpfs", "/proc", "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=555") < 0 ||
        chroot("/proc") < 0 || chdir("/") < 0 || setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 ||
        setresuid(id, id, id) < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || allow_only(basic_calls, more_calls) < 0)
        return fail_errno(err, "cannot give up root");
    return 0;
}

/* With these, fcntl could signal the user's other processes, and a socket pair could send to any datagram socket. */
static int deny_reaching_others(void)
{
    static const scmp_datum_t commands[] = {F_SETOWN, F_SETOWN_EX, F_SETSIG};
    static const scmp_datum_t types[] = {SOCK_DGRAM, SOCK_RAW};
    enum { SOCKET_TYPE_MASK = 0xF };
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int outcome = filter ? 0 : -ENOMEM;
    for (size_t i = 0; outcome == 0 && i < COUNT_OF(commands); i++)
        outcome = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(fcntl), 1,
                                   SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, commands[i]));
    for (size_t i = 0; outcome == 0 && i < COUNT_OF(types); i++)
        outcome = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(socketpair), 1,
                                   SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, types[i]));
    if (outcome == 0)
        outcome = seccomp_load(filter);
    seccomp_release(filter);
    errno = -outcome;
    return outcome < 0 ? -1 : 0;
}

int confine_without_root(const char *const *more_calls, struct error *err)
{
    tzset();
    encodings_load();
    if (chdir("/") < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || deny_reaching_others() < 0 ||
        allow_only(basic_calls, more_calls) < 0)
        return fail_errno(err, "cannot load a seccomp filter");
    return 0;
}

int confine_in_place(struct error *err)
{
    encodings_load();
    if ((geteuid() == 0 &&
         (setgroups(0, NULL) < 0 || setresgid(NOBODY, NOBODY, NOBODY) < 0 || setresuid(NOBODY, NOBODY, NOBODY) < 0)) ||
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || allow_only(basic_calls, (const char *const[]){NULL}) < 0)
        return fail_errno(err, "cannot give up privileges");
    return 0;
}
