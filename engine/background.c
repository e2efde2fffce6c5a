#include "engine/background.h"

#include "runtime/audit/events.h"

#define CHECK_INTERVAL (250 * MILLISECOND)
/* The broker lists a destination once in this time, and looks its name up again after it. */
#define RECORD_INTERVAL (30 * SECOND)

void background_record(struct background *background)
{
    struct supervisor *supervisor = background->supervisor;
    if (!background->has_unrecorded || supervisor->running_jobs)
        return;
    CLEANUP(result_free) struct result holder = {0};
    struct error err;
    background->has_unrecorded = false;
    broker_take_log(&supervisor->sandbox.broker, supervisor->secrets, &holder);
    /* Nothing may go on reaching the network without a record of it. */
    if (holder.network && holder.network->allowed.count + holder.network->denied.count + holder.network->route_count &&
        audit_session_network(background->audit, &holder, &err) < 0 && err.code != ERROR_AUDIT_NOT_FORWARDED)
        broker_lose(&supervisor->sandbox.broker);
}

static void check(struct background *background)
{
    struct supervisor *supervisor = background->supervisor;
    sandbox_show_usage(&supervisor->sandbox);
    /* The host's kernel kills one process and gVisor loses them all. Ending the sandbox makes that the same. */
    if (supervisor_ran_out_of_memory(supervisor))
        supervisor_fail_with(supervisor, &(struct error){ERROR_SANDBOX_FAILED, "it ran out of memory"});
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    (void)ready;
    struct background *background = OWNER_OF(operation, struct background, operation);
    struct supervisor *supervisor = background->supervisor;
    int64_t now = clock_now();
    if (supervisor->running_jobs || supervisor_has_failed(supervisor))
        return;
    if (!supervisor->has_background) {
        if (background->has_unrecorded)
            check(background);
        background_record(background);
        return;
    }
    if (!background->has_unrecorded)
        background->next_record = now + RECORD_INTERVAL;
    if (now >= background->next_record) {
        background_record(background);
        egress_begin_job(&supervisor->egress, supervisor->secrets);
        background->next_record = now + RECORD_INTERVAL;
    }
    background->has_unrecorded = true;
    if (now >= background->next_check) {
        check(background);
        background->next_check = now + CHECK_INTERVAL;
    }
    operation_wake_at(operation, background->next_check);
}

void background_start(struct background *background, struct supervisor *supervisor, const struct audit_log *audit)
{
    if (operation_is_running(&background->operation))
        return;
    *background = (struct background){.operation.advance = advance, .supervisor = supervisor, .audit = audit};
    operation_start(&background->operation, &supervisor->loop);
}
