/* The broker's filter. Each call is harmless, and without the filter would succeed or fail with another errno. */
#include "seccomp/networked.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/unit/support.h"

struct attempt {
    const char *name;
    long number, first, second;
    int wanted;
};

/* The call is made in a child, because the leak checker needs ptrace in the process that it checks. */
static int errno_under_filter(const struct attempt *attempt)
{
    int status = -1;
    pid_t child = fork();
    if (child == 0 && confine_networked(&err) < 0)
        _exit(255);
    if (child == 0)
        _exit(syscall(attempt->number, attempt->first, attempt->second, 0L, 0L, 0L) < 0 ? errno : 0);
    cr_assert(child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

Test(networked, it_keeps_sockets_and_loses_programs_mounts_and_namespaces)
{
    static const struct attempt attempts[] = {
        {"execve", SYS_execve, 0, 0, EPERM},
        {"execveat", SYS_execveat, -1, 0, EPERM},
        {"ptrace", SYS_ptrace, PTRACE_CONT, 0, EPERM},
        {"mount", SYS_mount, 0, 0, EPERM},
        {"unshare", SYS_unshare, 0, 0, EPERM},
        {"setns", SYS_setns, -1, 0, EPERM},
        {"clone", SYS_clone, CLONE_NEWUSER | CLONE_FS, 0, EPERM},
        {"clone3", SYS_clone3, 0, 0, ENOSYS},
        {"listen", SYS_listen, -1, 0, EPERM},
        {"a vsock", SYS_socket, AF_VSOCK, -1, EPERM},
        {"a key socket", SYS_socket, AF_KEY, -1, EPERM},
        {"a plain clone", SYS_clone, CLONE_SIGHAND, 0, EINVAL},
        {"a TCP socket", SYS_socket, AF_INET, SOCK_STREAM, 0},
        {"a local socket", SYS_socket, AF_UNIX, SOCK_STREAM, 0},
        {"a routing socket", SYS_socket, AF_NETLINK, SOCK_RAW, 0},
    };
    for (size_t i = 0; i < COUNT_OF(attempts); i++)
        cr_expect_eq(errno_under_filter(&attempts[i]), attempts[i].wanted, "%s", attempts[i].name);
}

Test(networked, without_a_user_of_its_own_it_loses_that_users_sockets_and_files)
{
    int status = -1;
    bool has_landlock = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) > 0;
    pid_t child = fork();
    if (child == 0 && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || confine_from_own_user(&err) < 0))
        _exit(255);
    if (child == 0)
        _exit((socket(AF_UNIX, SOCK_STREAM, 0) >= 0) | (open("/etc/passwd", O_RDONLY) < 0) << 1 |
              (has_landlock && open("/tmp", O_RDONLY) >= 0) << 2);
    cr_assert(child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child);
    cr_expect_eq(status, 0, "%#x", status);
}
