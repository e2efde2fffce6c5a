/*
 * A Pod has a network interface, and no NetworkPolicy keeps it from its own node. Pod Security allows no capability
 * that could remove the interface. But a new user namespace may have a network namespace of its own, so PID 1 moves
 * into both. On Linux, RLIMIT_NPROC then also counts this Pod's processes apart from those of every other.
 */
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cmd/pod/pod.h"
#include "runtime/base/files.h"
#include "runtime/wire/kernel.h"
#include "runtime/wire/layout.h"

/* Only a process that has stayed outside the namespace may write these. It exits with an errno. */
static _Noreturn void map_ids_when_told(int told)
{
    AUTO_FREE char *map = xformat("0 0 %d\n", SANDBOX_ID_COUNT);
    if (read(told, &(char){0}, 1) != 1)
        _exit(EPIPE);
    for (const char *const *path = KEYS("/proc/1/uid_map", "/proc/1/gid_map"); *path; path++) {
        int fd = open(*path, O_WRONLY | O_CLOEXEC);
        if (fd < 0 || write_all(fd, map, strlen(map)) < 0)
            _exit(errno);
    }
    _exit(0);
}

/* Sets errno. */
static int unshare_with_same_ids(void)
{
    int ends[2], status = 0;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    pid_t mapper = fork();
    if (mapper == 0) {
        close(ends[1]);
        map_ids_when_told(ends[0]);
    }
    bool has_moved = mapper > 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 && write_all(ends[1], "", 1) == 0;
    close_fd(&ends[0]);
    close_fd(&ends[1]);
    if (!has_moved || waitpid(mapper, &status, 0) < 0)
        return -1;
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    return status == 0 ? 0 : -1;
}

static int bring_loopback_up(void)
{
    struct ifreq request = {.ifr_name = "lo"};
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || ioctl(fd, SIOCGIFFLAGS, &request) < 0)
        return -1;
    if (request.ifr_flags & IFF_UP)
        return 0;
    request.ifr_flags |= IFF_UP;
    return ioctl(fd, SIOCSIFFLAGS, &request);
}

/* A kernel that only imitates Linux could accept the call and change nothing. */
static int check_only_loopback(struct error *err)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return fail_errno(err, "cannot list the sandbox's network interfaces");
    const struct ifaddrs *other = all;
    while (other && (!(other->ifa_flags & IFF_UP) || (other->ifa_flags & IFF_LOOPBACK)))
        other = other->ifa_next;
    int outcome = other ? fail(err, ERROR_SANDBOX_FAILED, "the Pod's interface %s cannot be left, so it gets no job",
                               other->ifa_name)
                        : 0;
    freeifaddrs(all);
    return outcome;
}

static int check_kernel_counts_by_namespace(struct error *err)
{
    struct kernel_identity kernel;
    char *rest;
    kernel_identify(&kernel);
    unsigned long major = strtoul(kernel.release, &rest, 10), minor = strtoul(rest + (*rest == '.'), NULL, 10);
    if (kernel_is_gvisor(&kernel) || major > 5 || (major == 5 && minor >= 14))
        return 0;
    return fail(err, ERROR_SANDBOX_FAILED,
                "Linux %s cannot keep limits.pids for one Pod; use nodes with 5.14 or later, or gVisor",
                kernel.release);
}

int namespaces_enter(struct error *err)
{
    if (check_kernel_counts_by_namespace(err) < 0)
        return -1;
    if (unshare_with_same_ids() < 0)
        return fail(err, ERROR_SANDBOX_FAILED,
                    "the Pod may not make a user namespace (%s), so it cannot leave its network and gets no job; use "
                    "gVisor, or nodes that allow those and impose no seccomp profile",
                    strerror(errno));
    if (bring_loopback_up() < 0)
        return fail_errno(err, "cannot bring the sandbox's loopback up");
    return check_only_loopback(err);
}
