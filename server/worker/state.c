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

int worker_start_sandbox(struct worker_state *worker, int cancel_fd, enum sandbox_use use, struct error *err)
{
    struct engine *engine = &worker->engine;
    struct prepared_sandbox *prepared = &worker->prepared;
    const struct plan *plan = &worker->head.plan;
    const struct start_hook in_background = {.work = lower_priority, .context = prepared};
    if (worker->engine_failure.code != ERROR_NONE) {
        *err = worker->engine_failure;
        return -1;
    }
    if (request_head_plan(&worker->head, engine, worker->policy, err) < 0 ||
        exposure_check(worker->policy, plan->sandbox.role, engine->state_path, &engine->mounts, err) < 0)
        return -1;
    worker->has_sandbox = true;
    if (prepared_open(prepared, engine, plan, err) < 0)
        return -1;
    prepared->use = use;
    if (prepared_start(prepared, use == SANDBOX_FOR_POOL ? &in_background : NULL, cancel_fd, err) < 0)
        return -1;
    return sandbox_set_limits(&prepared->supervisor.sandbox, &plan->sandbox.limits, err);
}

void worker_close_sandbox(struct worker_state *worker)
{
    if (worker->has_sandbox) {
        sandbox_set_mode(&worker->prepared.supervisor.sandbox, MODE_BACKGROUND);
        prepared_close(&worker->prepared, TEARDOWN_WAIT);
    }
    worker->has_sandbox = false;
}
