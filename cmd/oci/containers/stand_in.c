#include "cmd/oci/containers/stand_in.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cmd/oci/containers/children.h"
#include "cmd/oci/containers/console.h"
#include "cmd/oci/containers/join_sandbox.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/wire/layout.h"

#define PIDS_FILE "pids"

/* This is longer than any of the guest manager's own deadlines for a runtime. */
enum { ANSWER_WAIT_MS = 300000 };

int hold_lock(const struct container *container, const char *name, struct error *err)
{
    int fd = open(container_file(container, name), O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 || flock(fd, LOCK_EX) < 0 ? fail_errno(err, "cannot lock %.500s/%s", container->path, name) : fd;
}

static bool is_unlocked_by(const struct container *container, const char *name, int64_t deadline)
{
    AUTO_CLOSE int fd = open(container_file(container, name), O_RDONLY | O_CLOEXEC);
    return fd < 0 || lock_until(fd, LOCK_SH, deadline) == 0;
}

bool stand_in_ends_by(const struct container *container, int64_t deadline)
{
    return is_unlocked_by(container, MANAGER_LOCK, deadline) && is_unlocked_by(container, STAND_IN_LOCK, deadline);
}

enum guest_status stand_in_status(const struct container *container)
{
    if (is_unlocked_by(container, STAND_IN_LOCK, 0))
        return GUEST_STOPPED;
    if (access(container_file(container, PAUSED_MARKER), F_OK) == 0)
        return GUEST_PAUSED;
    if (access(container_file(container, STARTED_MARKER), F_OK) == 0)
        return GUEST_RUNNING;
    return access(container_file(container, PIDS_FILE), F_OK) == 0 ? GUEST_CREATED : GUEST_CREATING;
}

pid_t stand_in_pid(const struct container *container, pid_t *sandbox)
{
    char text[64], *rest;
    if (is_unlocked_by(container, STAND_IN_LOCK, 0) ||
        read_line_file(AT_FDCWD, container_file(container, PIDS_FILE), text, sizeof(text)) < 0)
        return 0;
    pid_t pid = (pid_t)strtol(text, &rest, 10);
    if (sandbox)
        *sandbox = (pid_t)strtol(rest, NULL, 10);
    return pid;
}

static int receive(int fd, void *message, size_t length)
{
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN, 0}, 1, ANSWER_WAIT_MS)) > 0 &&
                   recv(fd, message, length, 0) == (ssize_t)length
               ? 0
               : -1;
}

int stand_in_control(const struct container *container, struct control_request request, struct error *err)
{
    AUTO_CLOSE int manager = connect_to(container_file(container, MANAGER_SOCKET), SOCK_SEQPACKET);
    if (manager < 0 || send(manager, &request, sizeof(request), MSG_NOSIGNAL) < 0 ||
        receive(manager, err, sizeof(*err)) < 0)
        return fail(err, ERROR_INVALID_REQUEST, "container not running");
    return err->code == ERROR_NONE ? 0 : -1;
}

static int join_sandbox(const struct guest *guest, const struct guest_operations *operations, pid_t sandbox,
                        struct error *err)
{
    const struct container *container = guest->container;
    const char *pids = arena_format(container->arena, "%d %d\n", getpid(), sandbox);
    if (create_file(AT_FDCWD, container_file(container, PIDS_FILE), 0600, pids, strlen(pids), err) < 0)
        return -1;
    if (operations->shares_cgroup)
        join_cgroups_of(container->arena, sandbox);
    return join_namespaces_of(container->arena, sandbox, err);
}

static int forward_signals(pid_t manager, int link)
{
    sigset_t all;
    sigfillset(&all);
    int status = 0;
    while (waitpid(manager, &status, WNOHANG) == 0) {
        int number = sigwaitinfo(&all, NULL);
        if (number > 0 && number != SIGCHLD)
            send(link, &number, sizeof(number), MSG_NOSIGNAL | MSG_DONTWAIT);
    }
    return exit_code_of(status);
}

static int stand_in_main(struct guest *guest, const struct guest_operations *operations, int caller)
{
    struct manager_report report = {0};
    int link[2] = {-1, -1};
    close_all_except((const int[]){0, 1, 2, caller}, 4);
    setsid();
    int lock = guest->process ? -1 : hold_lock(guest->container, STAND_IN_LOCK, &report.err);
    pid_t manager = -1;
    if (!report.err.code && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) == 0)
        manager = fork();
    if (manager == 0) {
        close_all_except((const int[]){0, 1, 2, link[1]}, 4);
        _exit(guest_manager_main(guest, operations, link[1]));
    }
    close_fd(&link[1]);
    release_stdio();
    prctl(PR_SET_NAME, "runtier-standin");
    if (!report.err.code && (manager < 0 || receive(link[0], &report, sizeof(report)) < 0))
        error_set(&report.err, ERROR_SANDBOX_FAILED, "the container's stand-in could not start, or was killed");
    if (!report.err.code && lock >= 0)
        join_sandbox(guest, operations, report.host_pid, &report.err);
    /*
     * If the caller has gone, no engine knows of this process. Closing the link makes the guest manager kill the guest.
     */
    if (send(caller, &report.err, sizeof(report.err), MSG_NOSIGNAL) < 0 || report.err.code)
        close_fd(&link[0]);
    close(caller);
    return manager < 0 ? EXIT_CANNOT_RUN : forward_signals(manager, link[0]);
}

pid_t stand_in_launch(struct guest guest, const struct guest_operations *operations, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, "cannot make a socket");
    AUTO_CLOSE int from_stand_in = ends[0];
    block_all_signals();
    pid_t pid = fork();
    if (pid == 0)
        _exit(stand_in_main(&guest, operations, ends[1]));
    close_fd(&ends[1]);
    if (pid < 0)
        return fail_errno(err, "cannot start the container's stand-in");
    if (receive(from_stand_in, err, sizeof(*err)) < 0)
        error_set(err, ERROR_SANDBOX_FAILED, "the container's stand-in was killed, or did not answer");
    if (err->code == ERROR_NONE)
        return pid;
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    return -1;
}
