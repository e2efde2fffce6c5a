#include "runtime/sandbox/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/sockets.h"

enum { SAID_MAX = 700, STRAGGLER_SECONDS = 2, KEEPER_WAIT_SECONDS = BACKEND_STOP_SECONDS + 10 };

/* Runtimes chown what they get as stdio, so they get nothing but pipes. */
static int make_channels(struct sandbox *sandbox, struct keeper_duties *duties, int *backend_line)
{
    int *const ours[] = {&sandbox->to_init, &sandbox->from_init, &sandbox->diagnostics};
    int ends[2];
    for (int stream = 0; stream < 3; stream++) {
        if (pipe2(ends, O_CLOEXEC) < 0)
            return -1;
        *ours[stream] = ends[stream == 0];
        duties->stdio[stream] = ends[stream != 0];
        if (fcntl(*ours[stream], F_SETFL, O_NONBLOCK) < 0)
            return -1;
    }
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    sandbox->keeper_fd = ends[0];
    duties->keeper_fd = ends[1];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return -1;
    sandbox->line = duties->line = ends[0];
    *backend_line = ends[1];
    return 0;
}

static int start_keeper(struct sandbox *sandbox, struct launch *launch, const struct audit_log *audit,
                        struct error *err)
{
    CLEANUP(broker_start_close) struct broker_start broker = BROKER_START_CLOSED;
    if (egress_prepare(&sandbox->egress, &broker, launch, audit->state, err) < 0)
        return -1;
    struct keeper_duties duties = {launch, &sandbox->cgroup, &sandbox->lease, audit, -1, -1, {-1, -1, -1}, &broker};
    launch->line = -1;
    if (make_channels(sandbox, &duties, &launch->line) < 0)
        error_set_errno(err, "cannot make the sandbox's pipes");
    else
        sandbox->keeper = keeper_start(&duties, err);
    close_fd(&duties.keeper_fd);
    close_fd(&launch->line);
    for (int stream = 0; stream < 3; stream++)
        close_fd(&duties.stdio[stream]);
    return sandbox->keeper > 0 ? 0 : -1;
}

int sandbox_launch(struct sandbox *sandbox, struct launch launch, const struct audit_log *audit, struct error *err)
{
    *sandbox = SANDBOX_CLOSED;
    sandbox->class = launch.class;
    sandbox->secrets = launch.secrets;
    const char *parent = cgroup_parent();
    if (cgroup_parent_prepare(launch.mounts, parent, err) < 0)
        return -1;
    sandbox->start_deadline = clock_now() + (int64_t)launch.class->start_timeout_ms * MILLISECOND;
    if (lease_take(&sandbox->lease, audit->state, err) < 0)
        return -1;

    AUTO_FREE char *cgroup_path = xformat("%s/%s", parent, sandbox->lease.id);
    launch.id = sandbox->lease.id;
    launch.cgroup_path = cgroup_path;
    launch.first_host_id = sandbox->lease.first_host_id;
    const struct limits *limits = &launch.plan->limits;
    /* Most of the files are written while the runtime starts. */
    if (cgroup_create(&sandbox->cgroup, launch.mounts, cgroup_path, err) == 0 &&
        (launch.limit_files = limit_files_make_tmpfs(err)) >= 0 &&
        limit_files_begin(&sandbox->limit_files, launch.limit_files, limits, launch.class->backend->own_kernel, err) ==
            0 &&
        start_keeper(sandbox, &launch, audit, err) == 0)
        return limit_files_show(&sandbox->limit_files, limits, err);
    struct error ignored;
    lease_clear(&sandbox->lease, launch.mounts, audit, &ignored);
    return -1;
}

static bool read_diagnostics_once(struct sandbox *sandbox)
{
    char chunk[4096];
    ssize_t got = sandbox->diagnostics < 0 ? -1 : read(sandbox->diagnostics, chunk, sizeof(chunk));
    if (got == 0)
        close_fd(&sandbox->diagnostics);
    for (ssize_t i = 0; i < got; i++)
        buffer_append(&sandbox->said, chunk[i] == '\n' || !chunk[i] ? " " : &chunk[i], 1);
    return got > 0;
}

void sandbox_read_diagnostics(struct sandbox *sandbox)
{
    for (int round = 0; round < 16 && read_diagnostics_once(sandbox); round++)
        continue;
    /* A runtime says what went wrong first, and follows it with usage or a stack trace. */
    if (sandbox->said.length > SAID_MAX)
        buffer_truncate(&sandbox->said, SAID_MAX);
}

void sandbox_read_notices(struct sandbox *sandbox)
{
    char notice = 0;
    ssize_t got;
    for (int passed; (got = receive_with_fds(sandbox->line, &notice, 1, &passed, 1)) > 0; close_fd(&passed)) {
        if (notice == NOTICE_MOUNT_NAMESPACE && sandbox->mount_namespace < 0)
            sandbox->mount_namespace = take_fd(&passed);
        sandbox->oom_noticed |= notice == NOTICE_OOM_KILL;
        sandbox->end_noticed |= notice == NOTICE_ENDED;
    }
    if (got == 0)
        close_fd(&sandbox->line);
}

int sandbox_fail(struct sandbox *sandbox, const char *what_happened, struct error *err)
{
    sandbox_read_diagnostics(sandbox);
    while (sandbox->said.length && sandbox->said.data[sandbox->said.length - 1] == ' ')
        buffer_truncate(&sandbox->said, sandbox->said.length - 1);
    return fail(err, ERROR_SANDBOX_FAILED, "%s%s%s", what_happened, sandbox->said.length ? ": " : "",
                buffer_text(&sandbox->said));
}

static int check_hello(struct sandbox *sandbox, const struct frame *frame, struct error *err)
{
    struct wire_hello hello;
    struct kernel_identity host;
    frame_head(frame, &hello, sizeof(hello));
    if (hello.version != WIRE_VERSION)
        return fail(err, ERROR_SANDBOX_FAILED, "runtier-init is from another version; install runtier again");
    hello.kernel.release[sizeof(hello.kernel.release) - 1] = '\0';
    sandbox->kernel = hello.kernel;
    kernel_identify(&host);
    if (sandbox->class->backend->own_kernel && kernel_is_same(&host, &hello.kernel))
        return fail(err, ERROR_SHARED_KERNEL,
                    "its sandbox shares the host's kernel, so it got no job; make the class's path name the real %s",
                    sandbox->class->backend->name);
    return 0;
}

/* 1 once the init has greeted, 0 while it may still. */
static int read_greeting(struct sandbox *sandbox, struct error *err)
{
    struct frame frame;
    if (frame_reader_fill(&sandbox->reader, sandbox->from_init) == 0)
        close_fd(&sandbox->from_init);
    int found = frame_next(&sandbox->reader, &frame);
    if (found == 0)
        return 0;
    if (found < 0 || frame.kind != FRAME_HELLO)
        return sandbox_fail(
            sandbox, "what answered is not runtier's init; check that the class's path is a program of its backend",
            err);
    return check_hello(sandbox, &frame, err) < 0 ? -1 : 1;
}

static int read_runtime_exit(struct sandbox *sandbox, struct error *err)
{
    struct keeper_report report;
    if (recv(sandbox->keeper_fd, &report, sizeof(report), 0) != (ssize_t)sizeof(report))
        return sandbox_fail(sandbox, "the sandbox's keeper was killed", err);
    if (report.wait_status == 0)
        return 1;
    AUTO_FREE char *what = WIFEXITED(report.wait_status)
                               ? xformat("the runtime failed with exit code %d", WEXITSTATUS(report.wait_status))
                               : xformat("the runtime was ended by signal %d", WTERMSIG(report.wait_status));
    return sandbox_fail(sandbox, what, err);
}

/* A helper of the runtime can outlast it by a moment, and until it is reaped it would take one of the job's pids. */
static void await_init_alone(const struct sandbox *sandbox)
{
    int64_t began = clock_now(), deadline = began + STRAGGLER_SECONDS * SECOND;
    while (!sandbox->class->backend->host_tasks && cgroup_tasks_now(&sandbox->cgroup) > 1 && clock_now() < deadline)
        clock_back_off(began);
}

int sandbox_await(struct sandbox *sandbox, int cancel_fd, struct error *err)
{
    /* The runtime must have left the cgroup too, or its threads and memory would count against the job. */
    int greeted = 0, runtime_left = 0;
    while (!greeted || !runtime_left) {
        struct pollfd watched[] = {
            {cancel_fd, POLLIN, 0},          {greeted ? -1 : sandbox->from_init, POLLIN, 0},
            {sandbox->keeper_fd, POLLIN, 0}, {sandbox->diagnostics, POLLIN, 0},
            {sandbox->line, POLLIN, 0},
        };
        if (runtime_left && (sandbox->from_init < 0 || sandbox->end_noticed))
            return sandbox_fail(sandbox, "the sandbox ended before its init answered", err);
        if (clock_now() >= sandbox->start_deadline) {
            AUTO_FREE char *what = xformat(
                "the sandbox did not start within its start_timeout of %s; check the class's args, or raise that",
                LIMIT_TEXT(LIMIT_TIMEOUT, sandbox->class->start_timeout_ms));
            return sandbox_fail(sandbox, what, err);
        }
        if (poll(watched, COUNT_OF(watched), clock_ms_until(sandbox->start_deadline)) <= 0)
            continue;
        if (watched[0].revents)
            return fail(err, ERROR_CANCELLED, "cancelled while the sandbox was starting");
        if ((watched[1].revents && (greeted = read_greeting(sandbox, err)) < 0) ||
            (watched[2].revents && (runtime_left = read_runtime_exit(sandbox, err)) < 0))
            return -1;
        if (watched[3].revents)
            sandbox_read_diagnostics(sandbox);
        if (watched[4].revents)
            sandbox_read_notices(sandbox);
    }
    await_init_alone(sandbox);
    if (!backend_runs_linux(sandbox->class->backend))
        stubs_begin(&sandbox->stubs, &sandbox->cgroup);
    return egress_await(&sandbox->egress, sandbox->start_deadline, err);
}

/* Returns at the report that all is killed if `until_killed`, else when the keeper has exited. */
static bool wait_for_keeper(struct sandbox *sandbox, bool until_killed)
{
    int64_t deadline = clock_now() + KEEPER_WAIT_SECONDS * SECOND;
    while (clock_now() < deadline) {
        struct keeper_report report;
        if (poll(&(struct pollfd){sandbox->keeper_fd, POLLIN, 0}, 1, clock_ms_until(deadline)) <= 0)
            continue;
        if (recv(sandbox->keeper_fd, &report, sizeof(report), 0) <= 0 ||
            (until_killed && report.event == KEEPER_ALL_KILLED))
            return true;
    }
    return false;
}

static int change_limit(const struct cgroup *cgroup, int (*set)(const struct cgroup *, uint64_t, struct error *),
                        uint64_t *in_force, uint64_t wanted, struct error *err)
{
    if (wanted && wanted != *in_force && set(cgroup, wanted, err) < 0)
        return -1;
    *in_force = wanted ? wanted : *in_force;
    return 0;
}

int sandbox_set_host_limits(struct sandbox *sandbox, struct host_limits limits, struct error *err)
{
    const struct cgroup *cgroup = &sandbox->cgroup;
    if (change_limit(cgroup, cgroup_limit_memory, &sandbox->limits.memory_bytes, limits.memory_bytes, err) < 0 ||
        change_limit(cgroup, cgroup_limit_tasks, &sandbox->limits.tasks, limits.tasks, err) < 0)
        return -1;
    return change_limit(cgroup, cgroup_limit_cpu, &sandbox->limits.millicpus, limits.millicpus, err);
}

int sandbox_limit(struct sandbox *sandbox, const struct limits *limits, struct error *err)
{
    struct host_limits host = backend_host_limits(sandbox->class, limits);
    if (!sandbox->idle_memory)
        sandbox->idle_memory = cgroup_memory_now(&sandbox->cgroup);
    /* Where the idle sandbox holds more than its class allows for, that must not come out of the job's share. */
    host.memory_bytes =
        MAX(host.memory_bytes, limits->value[LIMIT_MEMORY] + sandbox->idle_memory) + sandbox->preloaded_memory;
    host.millicpus = limits->value[LIMIT_CPUS] ? host.millicpus : 0;
    return sandbox_set_host_limits(sandbox, host, err) < 0 ? -1 : limit_files_show(&sandbox->limit_files, limits, err);
}

void sandbox_show_use(struct sandbox *sandbox)
{
    /* The host cannot tell how much of a guest's memory is in use. */
    uint64_t held = sandbox->class->backend->guest_memory ? 0 : cgroup_memory_held(&sandbox->cgroup);
    limit_files_show_use(&sandbox->limit_files, held - MIN(held, sandbox->idle_memory + sandbox->preloaded_memory),
                         cgroup_cpu_ns(&sandbox->cgroup));
}

bool sandbox_ran_out_of_memory(struct sandbox *sandbox)
{
    sandbox_read_notices(sandbox);
    return sandbox->oom_noticed || (sandbox->oom_noticed = cgroup_oom_kills(&sandbox->cgroup) > 0);
}

/* SIGKILL stays among a process's pending signals until it is gone, which for one of gVisor's stubs is much later. */
static bool has_been_killed(const char *process)
{
    AUTO_FREE char *path = xformat("/proc/%s/status", process);
    char status[4096] = "";
    read_line_file(AT_FDCWD, path, status, sizeof(status));
    const char *pending = strstr(status, "\nShdPnd:");
    return pending && strtoull(pending + strlen("\nShdPnd:"), NULL, 16) & 1U << (SIGKILL - 1);
}

bool sandbox_is_whole(struct sandbox *sandbox)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names processes = cgroup_processes(&arena, &sandbox->cgroup);
    names_add(&arena, &processes, arena_format(&arena, "%d", sandbox->keeper));
    for (size_t i = 0; i < processes.count; i++)
        if (has_been_killed(processes.items[i]))
            return false;
    for (size_t i = 0; i < sandbox->stubs.others.count; i++)
        if (!names_contain(&processes, sandbox->stubs.others.items[i]))
            return false;
    return egress_is_alive(&sandbox->egress) && !sandbox_ran_out_of_memory(sandbox);
}

void sandbox_kill(struct sandbox *sandbox)
{
    sandbox->is_killed = true;
    if (sandbox->keeper > 0 && send(sandbox->keeper_fd, "k", 1, MSG_NOSIGNAL) == 1)
        wait_for_keeper(sandbox, true);
}

void sandbox_release(struct sandbox *sandbox, enum teardown teardown)
{
    close_fd(&sandbox->to_init);
    close_fd(&sandbox->from_init);
    close_fd(&sandbox->diagnostics);
    close_fd(&sandbox->line);
    close_fd(&sandbox->mount_namespace);
    egress_close(&sandbox->egress);
    limit_files_close(&sandbox->limit_files);
    cgroup_close(&sandbox->cgroup);
    lease_close(&sandbox->lease);
    if (teardown == TEARDOWN_WAIT && sandbox->keeper > 0 && shutdown(sandbox->keeper_fd, SHUT_WR) == 0 &&
        wait_for_keeper(sandbox, false))
        TEMP_FAILURE_RETRY(waitpid(sandbox->keeper, NULL, 0));
    close_fd(&sandbox->keeper_fd);
    buffer_free(&sandbox->reader.bytes);
    buffer_free(&sandbox->said);
    arena_free(&sandbox->stubs.arena);
    *sandbox = SANDBOX_CLOSED;
}
