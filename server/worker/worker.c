#include "server/worker/worker.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/sockets.h"
#include "runtime/policy/exposure.h"
#include "server/protocol/events.h"

/* A member is replaced after this long, so that updates to the host reach the pools. */
#define MEMBER_LIFETIME (900 * SECOND)

enum { REPLY_HEAD_START_MS = 2 };

static void send_report(const struct worker_state *worker, const struct worker_report *report, int attached)
{
    send_with_fds(worker->control, report, sizeof(*report), &attached, attached >= 0);
}

void worker_report_leaving(const struct worker_state *worker, const struct error *why)
{
    send_report(worker, &(struct worker_report){.kind = REPORT_LEAVING, .note = *why}, -1);
}

bool active_request_receive(struct worker_state *worker, struct active_request *active)
{
    static char packet[sizeof(struct worker_command) + REQUEST_HEAD_MAX];
    *active = (struct active_request){.report.kind = REPORT_DONE, .cancel = -1};
    ssize_t got = receive_with_fds(worker->control, packet, sizeof(packet), active->fds, COMMAND_FD_COUNT);
    if (got < (ssize_t)sizeof(struct worker_command))
        return false;
    memcpy(&active->command, packet, sizeof(struct worker_command));
    buffer_append(&active->packed_head, packet + sizeof(struct worker_command),
                  (size_t)got - sizeof(struct worker_command));
    active->has_reported = active->command.kind != COMMAND_REQUEST;
    if (active->has_reported)
        return true;
    memcpy(active->report.id, active->command.id, sizeof(active->report.id));
    worker->engine.audit.caller = &active->command.caller;
    active->cancel = epoll_create1(EPOLL_CLOEXEC);
    if (epoll_ctl(active->cancel, EPOLL_CTL_ADD, worker->control, &(struct epoll_event){EPOLLIN}) < 0 ||
        (active->fds[COMMAND_FD_KEPT_RESULT] < 0 &&
         epoll_ctl(active->cancel, EPOLL_CTL_ADD, active->fds[COMMAND_FD_REPLY], &(struct epoll_event){0}) < 0))
        error_set_errno(&active->command.refusal, "cannot watch for a cancellation");
    return true;
}

#define WORKER_HANDLER(name, in_monitor, in_worker, ...) [name] = (in_worker),

void active_request_start(struct worker_state *worker, struct active_request *active)
{
    static void (*const handlers[])(struct worker_state *, struct active_request *) = {API_OPERATIONS(WORKER_HANDLER)};
    handlers[active->command.message.operation](worker, active);
}

void active_request_report(const struct worker_state *worker, struct active_request *active, int attached)
{
    if (!active->has_reported)
        send_report(worker, &active->report, attached);
    active->has_reported = true;
}

void active_request_end(const struct worker_state *worker, struct active_request *active)
{
    active_request_report(worker, active, -1);
    /* A teardown takes a CPU, which the front may need first. It hangs up once it has passed the reply on. */
    if (!worker->session[0] && active->report.warm)
        poll(&(struct pollfd){.fd = active->fds[COMMAND_FD_REPLY]}, 1, REPLY_HEAD_START_MS);
    for (size_t i = 0; i < COMMAND_FD_COUNT; i++)
        close_fd(&active->fds[i]);
    close_fd(&active->cancel);
    buffer_free(&active->packed_head);
}

void active_request_refuse(struct active_request *active, const struct error *err)
{
    event_send_error(active->fds[COMMAND_FD_REPLY], NULL, err);
    active->report.failure = err->code;
    active->report.note = *err;
}

static int yield_the_cpu(void *prepared, struct error *err)
{
    (void)err;
    sandbox_set_mode(&((struct prepared_sandbox *)prepared)->supervisor.sandbox, MODE_BACKGROUND);
    return 0;
}

int worker_start_sandbox(struct worker_state *worker, int cancel_fd, enum sandbox_use use, struct error *err)
{
    struct engine *engine = &worker->engine;
    const struct plan *plan = &worker->head.plan;
    if (worker->broken.code != ERROR_NONE) {
        *err = worker->broken;
        return -1;
    }
    if (request_head_plan(&worker->head, engine, worker->policy, err) < 0 ||
        exposure_check(worker->policy, plan->sandbox.role, engine->state_path, &engine->mounts, err) < 0)
        return -1;
    worker->has_sandbox = true;
    if (prepared_open(&worker->prepared, engine, plan, err) < 0)
        return -1;
    worker->prepared.use = use;
    if (prepared_start(&worker->prepared,
                       use == SANDBOX_FOR_POOL ? &(struct start_hook){yield_the_cpu, &worker->prepared} : NULL,
                       cancel_fd, err) < 0)
        return -1;
    return sandbox_set_limits(&worker->prepared.supervisor.sandbox, &plan->sandbox.limits, err);
}

void worker_close_sandbox(struct worker_state *worker)
{
    if (worker->has_sandbox) {
        sandbox_set_mode(&worker->prepared.supervisor.sandbox, MODE_BACKGROUND);
        prepared_close(&worker->prepared, TEARDOWN_WAIT);
    }
    worker->has_sandbox = false;
}

static int start_member(struct worker_state *worker, struct error *warning, struct error *err)
{
    if (worker_start_sandbox(worker, worker->control, SANDBOX_FOR_POOL, err) < 0)
        return -1;
    if (prepared_start_python(&worker->prepared, worker->control, warning, err) == 0)
        return 0;
    if (err->code == ERROR_CANCELLED)
        return -1;
    /* A preload that breaks a limit can take the sandbox with it. One without Python is still worth having. */
    error_set(warning, err->code, "Python cannot be started ahead, so each job starts its own: %.900s", err->message);
    *err = (struct error){0};
    worker_close_sandbox(worker);
    plan_free(&worker->head.plan);
    return worker_start_sandbox(worker, worker->control, SANDBOX_FOR_POOL, err);
}

static void wait_in_pool(struct worker_state *worker, const struct role *role)
{
    struct worker_report report = {.kind = REPORT_WAITING};
    struct error err = {0};
    request_head_of_role(&worker->head, role->name, role->pool.language);
    if (start_member(worker, &report.note, &err) == 0) {
        sandbox_set_mode(&worker->prepared.supervisor.sandbox, MODE_NORMAL);
        report.pool_key = prepared_pool_key(&worker->prepared);
        report.memory_held = sandbox_memory_held(&worker->prepared.supervisor.sandbox);
        send_report(worker, &report, -1);
        if (supervisor_idle(&worker->prepared.supervisor, worker->control, clock_now() + MEMBER_LIFETIME, &err) > 0)
            return;
    }
    /* If an order crosses this, its job runs cold. */
    worker_report_leaving(worker, &err);
    worker_close_sandbox(worker);
}

void worker_main(const struct policy *policy, const char *state_path, int control, const struct role *pool_role)
{
    static struct worker_state worker;
    struct active_request active;
    worker = (struct worker_state){policy, .control = control};
    close_all_except((const int[]){0, 1, 2, control}, 4);
    setsid();
    reset_signals();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    prctl(PR_SET_NAME, "runtier-worker");
    if (engine_survey(&worker.engine, state_path, &worker.broken) == 0 &&
        engine_open(&worker.engine, policy, &worker.broken) == 0)
        worker.broken.code = ERROR_NONE;
    if (pool_role)
        wait_in_pool(&worker, pool_role);
    if (active_request_receive(&worker, &active)) {
        active_request_start(&worker, &active);
        active_request_end(&worker, &active);
    }
    worker_close_sandbox(&worker);
    _exit(0);
}
