#include "backends/local/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bundles/remount.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/sockets.h"
#include "runtime/wire/layout.h"

/*
 * Resets the settings inherited from the caller, except those that it may have tightened on purpose: its hard limits,
 * its nice value and its CPU affinity.
 */
static void reset_inherited_settings(void)
{
    umask(022);
    reset_signals();
    for (int resource = 0; resource < RLIMIT_NLIMITS; resource++) {
        struct rlimit limit;
        if (resource != RLIMIT_STACK && resource != RLIMIT_CORE && getrlimit(resource, &limit) == 0) {
            limit.rlim_cur = limit.rlim_max;
            setrlimit(resource, &limit);
        }
    }
    /* A sandbox that inherited immunity from the OOM killer would hang at its limit instead of ending. */
    AUTO_CLOSE int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    write_all(score, "0", 1);
}

static int start_in_private_mounts(struct launch launch, struct error *err)
{
    /* Runtimes look their children up in /proc, so /proc must show the keeper's PID namespace. */
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0 ||
        mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return fail_errno(err, "cannot set up a private mount namespace");
    /* Every mount has a new id in the new namespace, so the table is read again. */
    CLEANUP(arena_free) struct arena arena = {0};
    struct mount_table mounts;
    if (mount_table_read(&arena, &mounts, err) < 0)
        return -1;
    launch.mounts = &mounts;
    return local_runtime_of(launch.class->backend)->start(&launch, err);
}

static _Noreturn void start_runtime_child(const struct keeper_config *config, bool outside_cgroup)
{
    struct error err;
    if (outside_cgroup) {
        dprintf(config->stdio[2], "cannot join the sandbox's cgroup: %s\n", strerror(errno));
        _exit(EXIT_CANNOT_RUN);
    }
    for (int fd = 0; fd < 3; fd++)
        if (dup2(config->stdio[fd], fd) < 0)
            _exit(EXIT_CANNOT_RUN);
    /* The volume's descriptor keeps its loop device from passing to another session, should the supervisor die now. */
    const struct launch *launch = config->launch;
    const int kept[] = {0, 1, 2, launch->backend_fd, launch->limit_files, launch->volume ? launch->volume->filler : -1};
    close_all_except(kept, COUNT_OF(kept));
    reset_inherited_settings();
    if (start_in_private_mounts(*config->launch, &err) == 0)
        _exit(0);
    dprintf(STDERR_FILENO, "%s\n", err.message);
    _exit(EXIT_CANNOT_RUN);
}

static pid_t start_runtime(const struct keeper_config *config)
{
    /* The CPU quota does not bind a real-time process. */
    int policy = sched_getscheduler(0);
    if ((policy == SCHED_FIFO || policy == SCHED_RR) &&
        sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}) < 0) {
        dprintf(config->stdio[2], "cannot leave real-time scheduling: %s; start runtier without it\n", strerror(errno));
        return -1;
    }
    bool outside_cgroup;
    pid_t runtime = cgroup_fork(config->cgroup, &outside_cgroup);
    if (runtime == 0)
        start_runtime_child(config, outside_cgroup);
    if (runtime < 0)
        dprintf(config->stdio[2], "cannot start a process: %s\n", strerror(errno));
    return runtime;
}

static void report(int keeper_fd, struct keeper_report message)
{
    send(keeper_fd, &message, sizeof(message), MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void kill_everything(void)
{
    /* In any process but PID 1 of its own namespace, kill(-1) would reach the whole machine. */
    if (getpid() != 1)
        _exit(EXIT_CANNOT_RUN);
    do
        kill(-1, SIGKILL);
    while (waitpid(-1, NULL, __WALL) > 0);
}

/* The supervisor has given up the privilege for this. The mounts are those of the launch, so it cannot name others. */
static void renew_mounts(const struct keeper_config *config, int mount_namespace, unsigned to_remove)
{
    const struct launch *launch = config->launch;
    struct keeper_report outcome = {.event = KEEPER_MOUNTS_RENEWED};
    int64_t deadline = clock_now() + (int64_t)launch->class->start_timeout_ms * MILLISECOND;
    if (launch->remounts && remount_views(mount_namespace, launch->class->backend, launch->plan, to_remove, deadline,
                                          &outcome.failure) == 0)
        outcome.failure.code = ERROR_NONE;
    report(config->keeper_fd, outcome);
}

/* Returns once the supervisor has closed its end of `keeper_fd`. */
static void watch(const struct keeper_config *config, int signals, pid_t runtime)
{
    int keeper_fd = config->keeper_fd;
    for (;;) {
        struct pollfd watched[] = {{keeper_fd, POLLIN, 0}, {signals, POLLIN, 0}};
        struct signalfd_siginfo received;
        struct keeper_request request = {0};
        int status;
        if (poll(watched, COUNT_OF(watched), -1) < 0)
            continue;
        if (watched[1].revents && read(signals, &received, sizeof(received)) > 0 && received.ssi_signo == SIGTERM)
            kill_everything();
        for (pid_t child; (child = waitpid(-1, &status, WNOHANG | __WALL)) > 0;)
            if (child == runtime)
                report(keeper_fd, (struct keeper_report){KEEPER_RUNTIME_EXITED, status});
        if (!watched[0].revents)
            continue;
        AUTO_CLOSE int passed = -1;
        if (receive_with_fds(keeper_fd, &request, sizeof(request), &passed, 1) <= 0)
            return;
        if (request.action == KEEPER_RENEW_MOUNTS) {
            renew_mounts(config, passed, request.views_to_remove);
            continue;
        }
        kill_everything();
        report(keeper_fd, (struct keeper_report){KEEPER_ALL_KILLED, 0});
    }
}

/*
 * Gives the backend's own process, if any, time to clean up. If there is none, the socket's other end is already
 * closed.
 */
static void await_backend_cleanup(int backend_fd, int signals)
{
    struct pollfd watched[] = {{backend_fd, 0, 0}, {signals, POLLIN, 0}};
    struct signalfd_siginfo received;
    int64_t deadline = clock_now() + BACKEND_STOP_SECONDS * SECOND;
    shutdown(backend_fd, SHUT_WR);
    while (poll(watched, COUNT_OF(watched), clock_ms_until(deadline)) > 0 && !watched[0].revents &&
           read(signals, &received, sizeof(received)) > 0 && received.ssi_signo != SIGTERM)
        while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
            continue;
}

static _Noreturn void keeper_main(const struct keeper_config *config)
{
    sigset_t wanted;
    sigfillset(&wanted);
    sigprocmask(SIG_SETMASK, &wanted, NULL);
    signal(SIGCHLD, SIG_DFL);
    setsid();
    prctl(PR_SET_NAME, "runtier-keeper");
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCHLD);
    sigaddset(&wanted, SIGTERM);
    int signals = signalfd(-1, &wanted, 0);

    if (signals < 0)
        dprintf(config->stdio[2], "cannot watch for signals: %s\n", strerror(errno));
    pid_t runtime = signals < 0 ? -1 : start_runtime(config);
    if (runtime < 0)
        report(config->keeper_fd, (struct keeper_report){KEEPER_RUNTIME_EXITED, W_EXITCODE(EXIT_CANNOT_RUN, 0)});
    if (runtime > 0)
        broker_spawn(config->broker);
    const struct lease *lease = config->lease;
    const int kept[] = {config->keeper_fd, config->backend_fd,       signals,
                        lease->runs.dir,   lease->runs.file,         lease->id_block,
                        config->audit->fd, config->audit->state->fd, config->broker->files.gateway.sandbox_namespace};
    close_all_except(kept, COUNT_OF(kept));
    watch(config, signals, runtime);
    await_backend_cleanup(config->backend_fd, signals);

    /* If this fails the lease stays, and `runtier gc` reports why. */
    struct error err;
    kill_everything();
    _exit(lease_clear(lease, config->launch->mounts, config->audit, &err) < 0);
}

pid_t keeper_start(const struct keeper_config *config, struct error *err)
{
    pid_t keeper = (pid_t)syscall(SYS_clone, CLONE_NEWPID | SIGCHLD, NULL, NULL, NULL, NULL);
    if (keeper == 0)
        keeper_main(config);
    if (keeper < 0)
        return fail_errno(err, "cannot make the sandbox's namespaces, which needs root with CAP_SYS_ADMIN");
    return keeper;
}
