#include "server/worker/state.h"

#include <errno.h>

#include "runtime/base/sockets.h"
#include "runtime/policy/exposure.h"

void worker_send_report(const struct worker_state *worker, const struct worker_report *report, int attached)
{
    /* The monitor waits for nobody, so a socket that a burst of reports has filled soon has room again. */
    while (send_with_fds(worker->control, report, sizeof(*report), &attached, attached >= 0) < 0 && errno == EAGAIN)
        poll(&(struct pollfd){.fd = worker->control, .events = POLLOUT}, 1, -1);
}

void worker_report_leaving(const struct worker_state *worker, const struct error *why)
{
    worker_send_report(worker, &(struct worker_report){.kind = REPORT_LEAVING, .note = *why}, -1);
}

static int lower_priority(void *prepared, struct error *err)
{
    (void)err;
    sandbox_set_mode(&((struct prepared_sandbox *)prepared)->supervisor.sandbox, MODE_BACKGROUND);
    return 0;
}

static int plan_head(struct worker_state *worker, struct request_head *head, struct error *err)
{
    struct engine *engine = &worker->engine;
    if (worker->engine_failure.code != ERROR_NONE) {
        *err = worker->engine_failure;
        return -1;
    }
    if (request_head_plan(head, engine, worker->policy, err) < 0)
        return -1;
    return exposure_check(worker->policy, head->plan.sandbox.role, engine->state_path, &engine->mounts, err);
}

static int start_sandbox(struct worker_state *worker, const struct plan *plan, int cancel_fd, enum sandbox_use use,
                         struct error *err)
{
    struct prepared_sandbox *prepared = &worker->prepared;
    const struct start_hook in_background = {.work = lower_priority, .context = prepared};
    worker->has_sandbox = true;
    if (prepared_open(prepared, &worker->engine, plan, err) < 0)
        return -1;
    prepared->use = use;
    if (prepared_start(prepared, use == SANDBOX_FOR_POOL ? &in_background : NULL, cancel_fd, err) < 0)
        return -1;
    return sandbox_set_limits(&prepared->supervisor.sandbox, &plan->sandbox.limits, err);
}

int worker_start_member(struct worker_state *worker, struct error *err)
{
    if (plan_head(worker, &worker->pool_head, err) < 0)
        return -1;
    return start_sandbox(worker, &worker->pool_head.plan, worker->control, SANDBOX_FOR_POOL, err);
}

static int turn_member_into_session(struct prepared_sandbox *prepared, const struct plan *plan, int cancel_fd,
                                    struct error *err)
{
    struct supervisor *supervisor = &prepared->supervisor;
    /* The warm interpreter is for one job that has the sandbox to itself. */
    if (prepared->python.is_waiting && warm_interpreter_dismiss(&prepared->python, &plan->sandbox.limits, err) < 0)
        return -1;
    uint64_t ping = supervisor_ping(supervisor);
    prepared->plan = plan;
    prepared->use = supervisor->sandbox.use = SANDBOX_FOR_SESSION;
    if (prepared_renew(prepared, plan, err) < 0 ||
        sandbox_set_limits(&supervisor->sandbox, &plan->sandbox.limits, err) < 0)
        return -1;
    return supervisor_await_whole(supervisor, ping, cancel_fd, err);
}

int worker_start_session(struct worker_state *worker, int cancel_fd, struct error *err)
{
    const struct plan *plan = &worker->head.plan;
    if (plan_head(worker, &worker->head, err) < 0)
        return -1;
    if (worker->has_sandbox && prepared_can_serve(&worker->prepared, plan)) {
        if (turn_member_into_session(&worker->prepared, plan, cancel_fd, err) == 0)
            return 0;
        if (err->code == ERROR_CANCELLED)
            return -1;
    }
    worker_close_sandbox(worker);
    return start_sandbox(worker, plan, cancel_fd, SANDBOX_FOR_SESSION, err);
}

void worker_close_sandbox(struct worker_state *worker)
{
    if (worker->has_sandbox) {
        sandbox_set_mode(&worker->prepared.supervisor.sandbox, MODE_BACKGROUND);
        prepared_close(&worker->prepared, TEARDOWN_WAIT);
    }
    worker->has_sandbox = false;
}
