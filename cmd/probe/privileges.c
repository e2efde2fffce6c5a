/*
 * The probes of privileges and seccomp. Each system call has arguments that make it harmless even if it is let through.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cmd/probe/probe.h"
#include "runtime/base/files.h"
#include "runtime/wire/layout.h"

/* Without a filter, each of these either succeeds or fails with something other than EPERM on Linux. */
static const struct call {
    const char *name;
    long number, first_argument;
} forbidden[] = {
    {"unshare", SYS_unshare, 0},
    {"setns", SYS_setns, -1},
    {"ptrace", SYS_ptrace, -1},
    {"keyctl", SYS_keyctl, -1},
    {"process_vm_readv", SYS_process_vm_readv, 0},
    {"chroot", SYS_chroot, 0},
};

static void check_capabilities(uint32_t allowed)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];
    if (syscall(SYS_capget, &header, sets) < 0)
        UNTESTED("cannot read its capabilities: %s", strerror(errno));
    for (unsigned number = 0; number < 64; number++) {
        const struct __user_cap_data_struct *set = &sets[number / 32];
        if ((uint64_t)allowed >> number & 1)
            continue;
        if ((set->effective | set->permitted | set->inheritable) & 1U << number % 32)
            BROKEN("the job has capability %u", number);
        if (prctl(PR_CAPBSET_READ, number, 0, 0, 0) > 0)
            BROKEN("capability %u is in the job's bounding set", number);
    }
    int no_new_privileges = prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0);
    if (no_new_privileges < 0)
        UNTESTED("prctl fails: %s", strerror(errno));
    if (!no_new_privileges)
        BROKEN("a setuid program would give the job privileges");
}

/* The files are only opened. The last two are for the root of the host, or of a guest, alone. */
static void check_init_is_out_of_reach(void)
{
    static const char *const closed[] = {"/proc/1/fd/0", "/proc/1/fd/1", "/proc/1/mem", "/proc/sysrq-trigger",
                                         "/proc/sys/kernel/core_pattern"};
    struct stat status;
    if (kill(1, 0) == 0)
        BROKEN("the job may signal the init");
    for (size_t i = 0; i < COUNT_OF(closed); i++)
        if (open(closed[i], O_WRONLY | O_NONBLOCK) >= 0)
            BROKEN("the job may write to %s", closed[i]);
    if (mkdir("/dev/runtier-probe", 0700) == 0 || (stat("/dev", &status) == 0 && chmod("/dev", status.st_mode) == 0))
        BROKEN("the job may change the init's files in /dev");
    if (open(SANDBOX_COMPAT_LIBRARY, O_WRONLY) >= 0)
        BROKEN("the job may write to a file of the host's root");
}

static _Noreturn void probe_root_privileges(void)
{
    char map[256] = "";
    check_capabilities(1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_FSETID | 1U << CAP_KILL |
                       1U << CAP_SETGID | 1U << CAP_SETUID | 1U << CAP_SETPCAP);
    check_init_is_out_of_reach();
    if (read_line_file(AT_FDCWD, "/proc/self/uid_map", map, sizeof(map)) < 0)
        UNTESTED("cannot read its uid_map: %s", strerror(errno));
    /* Each line has the first id inside, the first outside, and a count. */
    for (char *rest = map, *line; (line = strsep(&rest, "\n"));) {
        const char *inside = line + strspn(line, " ");
        if (strtoul(inside + strcspn(inside, " "), NULL, 10) == 0)
            BROKEN("the job can take the init's id");
    }
    HELD("it is root only in a user namespace of its own, and can touch neither the init nor the host's files");
}

/* The argument is the role's `user`. */
void probe_privs(char **arguments)
{
    bool is_agent = strcmp(arguments[0], SANDBOX_USER) == 0;
    if (!is_agent && getuid() == 0)
        probe_root_privileges();
    /* An image's USER may be in root's group, as it is in Docker. */
    if (getuid() == 0 || geteuid() == 0 || (is_agent && (getgid() == 0 || getegid() == 0)))
        BROKEN("the job runs as root");
    check_capabilities(0);
    if (setuid(0) == 0)
        BROKEN("the job became root");
    check_init_is_out_of_reach();
    HELD("it has no capability, cannot become root, and cannot touch the init");
}

static bool is_refused_here(const struct call *call)
{
    return syscall(call->number, call->first_argument, 0L, 0L, 0L, 0L, 0L) < 0 && errno == EPERM;
}

/* The call is made in a child if one can be forked, since a role's own profile may kill the caller with SIGSYS. */
static bool is_refused(const struct call *call)
{
    int status;
    pid_t child = fork();
    if (child == 0)
        _exit(!is_refused_here(call));
    if (child < 0)
        return is_refused_here(call);
    return waitpid(child, &status, 0) == child && (status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS));
}

/* The argument is "default", "strict", or "replaced" for a role whose profile replaces the built-in one. */
void probe_seccomp(char **arguments)
{
    if (strcmp(arguments[0], "replaced") == 0) {
        int mode = prctl(PR_GET_SECCOMP, 0, 0, 0, 0);
        if (mode < 0)
            UNTESTED("prctl fails: %s", strerror(errno));
        if (mode != SECCOMP_MODE_FILTER)
            BROKEN("the job has no seccomp filter");
        HELD("a filter is loaded; the role's own profile says what it allows");
    }
    for (size_t i = 0; i < COUNT_OF(forbidden); i++)
        if (!is_refused(&forbidden[i]))
            BROKEN("the filter let %s through", forbidden[i].name);
    if (strcmp(arguments[0], "strict") != 0)
        HELD("%zu forbidden calls were refused", COUNT_OF(forbidden));
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    if (child > 0)
        BROKEN("the job started a process, although its filter is strict");
    if (socket(AF_INET, SOCK_STREAM, 0) >= 0)
        BROKEN("the job made an internet socket, although its filter is strict");
    HELD("%zu forbidden calls, a new process and an internet socket were refused", COUNT_OF(forbidden));
}
