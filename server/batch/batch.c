#include "server/batch/batch.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "backends/table.h"
#include "runtime/audit/events.h"
#include "runtime/base/files.h"
#include "server/protocol/packed_result.h"

#define DELIVERY_INTERVAL (10 * MILLISECOND)
#define ASKING_INTERVAL SECOND
/* How long a batch that has been stopped waits for its caller to take the last lines. */
#define STOPPED_PATIENCE (10 * SECOND)

enum {
    JOBS_ANNOUNCED_AT_ONCE = 64,
    /* After this many jobs in a row have found no sandbox, the rest would most likely fail too. */
    FAILURES_IN_A_ROW_MAX = 8,
};
enum { CONTROL, CALLER, FIRST_SLOT };

void batch_make_failure_line(struct event *event, const char *id, const struct error *err)
{
    CLEANUP(result_free) struct result result = {0};
    struct packed_result packed = {0};
    memcpy(result.id, id, sizeof(result.id));
    result_fail(&result, err);
    batch_place_pack(&packed.payload, NULL, NULL);
    result_pack(&result, &packed);
    *event =
        (struct event){.header = {.kind = EVENT_BATCH_RESULT, .number = UINT64_MAX}, .payload.tail = packed.payload};
}

static void dismiss_runner(struct batch_slot *slot)
{
    if (slot->socket >= 0 && !slot->is_leaving)
        shutdown(slot->socket, SHUT_WR);
    slot->is_leaving = slot->socket >= 0;
}

void batch_stop(struct batch *batch, const struct error *why)
{
    if (batch->has_stopped)
        return;
    batch->has_stopped = true;
    batch->stopped_at = clock_now();
    batch->failure = *why;
    if (!batch->last_line.header.kind)
        batch_make_failure_line(&batch->last_line, batch->config.id, why);
}

static void lose_caller(struct batch *batch)
{
    batch->caller_is_gone = true;
    batch_stop(batch, &(struct error){ERROR_CANCELLED, "the caller went away"});
}

void batch_add_slot(struct batch *batch, const char *id)
{
    struct batch_slot *slot = batch->slots;
    while (slot->is_held)
        slot++;
    *slot = (struct batch_slot){.is_held = true, .socket = -1};
    snprintf(slot->id, sizeof(slot->id), "%s", id);
    batch->slots_held++;
    batch->is_asking = false;
}

void batch_refuse_slot(struct batch *batch, const struct error *why)
{
    batch->is_asking = false;
    batch->may_ask_at = clock_now() + ASKING_INTERVAL;
    if (why->code != ERROR_BUSY || batch->slots_held == 0)
        batch_stop(batch, why);
}

void batch_recall_slot(struct batch *batch, const char *id)
{
    for (struct batch_slot *slot = batch->slots; slot < batch->slots + batch->concurrency; slot++)
        slot->is_recalled |= slot->is_held && (!id || strcmp(slot->id, id) == 0);
}

/* Takes the event's contents. */
static void end_job(struct batch *batch, struct batch_slot *slot, struct event *event,
                    const struct runner_report *report)
{
    slot->has_job = slot->is_job_sent = false;
    if (batch->hooks->count_job)
        batch->hooks->count_job(batch->context, report, clock_now() - slot->began);
    if (slot->job != BATCH_SETUP) {
        result_queue_add(&batch->results, (uint64_t)slot->job, event);
    } else if (!(batch->is_set_up = report->has_succeeded)) {
        event_free(&batch->last_line);
        batch->last_line = *event;
        batch->last_line.header.number = UINT64_MAX;
        *event = (struct event){0};
        batch_stop(batch, &(struct error){ERROR_CANCELLED, "its setup failed"});
    }
    batch->failures_in_a_row = report->has_failed_to_start ? batch->failures_in_a_row + 1 : 0;
    if (batch->failures_in_a_row == FAILURES_IN_A_ROW_MAX && batch->next_job < (int64_t)batch->request.job_count) {
        struct error why;
        error_set(&why, ERROR_SANDBOX_FAILED,
                  "%d jobs in a row could not be started, so the rest were not tried; their results say why",
                  FAILURES_IN_A_ROW_MAX);
        batch_stop(batch, &why);
    }
}

static void fail_job(struct batch *batch, struct batch_slot *slot, const struct error *err)
{
    CLEANUP(event_free) struct event event;
    char id[RANDOM_ID_LENGTH + 1];
    batch_job_id(id, batch->config.id, slot->job);
    batch_make_failure_line(&event, id, err);
    end_job(batch, slot, &event,
            &(struct runner_report){.status = (uint8_t)status_of_error(err->code), .has_failed_to_start = true});
}

static void take_runner_exit(struct batch *batch, struct batch_slot *slot)
{
    close_fd(&slot->socket);
    kill(slot->runner, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(slot->runner, NULL, 0));
    slot->is_leaving = false;
    if (slot->is_job_sent)
        fail_job(batch, slot, &(struct error){ERROR_SYSTEM, "its supervisor was killed"});
}

static void read_runner(struct batch *batch, struct batch_slot *slot)
{
    CLEANUP(event_free) struct event event = {0};
    struct runner_report report;
    int got = event_receive(slot->socket, &event, true);
    memcpy(&report, &event.header.number, sizeof(report));
    if (got > 0 && slot->is_job_sent && event.header.kind == EVENT_BATCH_RESULT &&
        report.status <= STATUS_EXEC_FAILED) {
        end_job(batch, slot, &event, &report);
    } else if (got > 0 && slot->is_job_sent && event.header.kind == EVENT_DONE) {
        if (event.payload.tail.length)
            error_set(&batch->config.template_failure, ERROR_SANDBOX_FAILED, "%s", event.payload.tail.data);
        slot->is_job_sent = false;
        dismiss_runner(slot);
    } else {
        take_runner_exit(batch, slot);
    }
}

/* One wait for the disk covers them all, so a job that crashes the machine is still in the log. */
static int announce_jobs(struct batch *batch, struct error *err)
{
    struct announced_job jobs[JOBS_ANNOUNCED_AT_ONCE];
    size_t count = 0;
    for (; count < COUNT_OF(jobs) && batch->next_announced < (int64_t)batch->request.job_count; count++) {
        CLEANUP(batch_job_free) struct batch_job job = {0};
        int64_t index = batch->next_announced++;
        if (batch_job_read(&job, &batch->request, index, err) < 0)
            return -1;
        batch_job_id(jobs[count].id, batch->config.id, index);
        jobs[count].code = audit_code_digest(&job.request);
    }
    return audit_batch_jobs(&batch->config.engine->audit, jobs, count, err);
}

static bool has_jobs_left(const struct batch *batch)
{
    return !batch->has_stopped && batch->next_job < (int64_t)batch->request.job_count;
}

static bool may_start_job(const struct batch *batch)
{
    if (!has_jobs_left(batch) || batch->next_job == BATCH_SETUP)
        return has_jobs_left(batch);
    return batch->is_set_up && result_queue_has_room(&batch->results, (uint64_t)batch->next_job);
}

static void assign_job(struct batch *batch, struct batch_slot *slot)
{
    struct error err;
    if (batch->next_job == batch->next_announced && announce_jobs(batch, &err) < 0) {
        batch_stop(batch, &err);
        return;
    }
    slot->job = batch->next_job++;
    slot->has_job = slot->has_had_job = true;
    slot->began = clock_now();
}

static void send_job(struct batch *batch, struct batch_slot *slot)
{
    struct error err = {ERROR_CANCELLED, "cancelled"};
    if (batch->has_stopped ||
        (slot->socket < 0 && (slot->socket = runner_start(&batch->config, &slot->runner, &err)) < 0)) {
        fail_job(batch, slot, &err);
        return;
    }
    /* If the runner has died, the end of its socket fails the job. */
    send(slot->socket, &slot->job, sizeof(slot->job), MSG_NOSIGNAL | MSG_DONTWAIT);
    slot->is_job_sent = true;
}

/* A slot runs at least one job before it is given back, so that a batch goes on however busy the server is. */
static void advance_slot(struct batch *batch, struct batch_slot *slot)
{
    bool is_due_back = slot->is_recalled && (slot->has_had_job || !may_start_job(batch));
    if (!slot->has_job && !is_due_back && may_start_job(batch))
        assign_job(batch, slot);
    if (slot->has_job && !slot->is_job_sent && !slot->is_leaving)
        send_job(batch, slot);
    bool is_finished = !slot->has_job && (is_due_back || !has_jobs_left(batch));
    if (is_finished || batch->has_stopped)
        dismiss_runner(slot);
    if (!is_finished || slot->socket >= 0)
        return;
    slot->is_held = false;
    batch->slots_held--;
    if (batch->hooks->release_slot)
        batch->hooks->release_slot(batch->context, slot->id);
}

static bool wants_slot(const struct batch *batch)
{
    size_t idle = 0;
    for (size_t i = 0; i < batch->concurrency; i++)
        idle += batch->slots[i].is_held && !batch->slots[i].has_job && !batch->slots[i].is_recalled;
    return !batch->is_asking && batch->slots_held < batch->concurrency && idle == 0 && may_start_job(batch);
}

/* Returns when it has to be called again, if nothing else happens by then. */
static int64_t advance_slots(struct batch *batch)
{
    for (struct batch_slot *slot = batch->slots; slot < batch->slots + batch->concurrency; slot++)
        if (slot->is_held)
            advance_slot(batch, slot);
    if (!wants_slot(batch)) {
        /* A slot whose job has just failed to start can take the next at once. */
        for (size_t i = 0; i < batch->concurrency; i++)
            if (batch->slots[i].is_held && batch->slots[i].socket < 0 && (may_start_job(batch) || batch->has_stopped))
                return 0;
        return NEVER;
    }
    if (clock_now() < batch->may_ask_at)
        return batch->may_ask_at;
    batch->is_asking = true;
    if (batch->hooks->ask_for_slot)
        batch->hooks->ask_for_slot(batch->context);
    else
        batch_add_slot(batch, "");
    return 0;
}

static bool has_running_jobs(const struct batch *batch)
{
    for (size_t i = 0; i < batch->concurrency; i++)
        if (batch->slots[i].is_held && batch->slots[i].has_job)
            return true;
    return false;
}

static bool deliver(struct batch *batch, struct event *event)
{
    enum delivery delivery = batch->caller_is_gone ? CALLER_GONE : batch->hooks->deliver(batch->context, event);
    if (delivery == CALLER_GONE ||
        (delivery == DELIVER_LATER && batch->has_stopped && clock_now() >= batch->stopped_at + STOPPED_PATIENCE))
        lose_caller(batch);
    return delivery == DELIVERED;
}

/* Returns false if the caller is not ready for what is due. */
static bool deliver_due(struct batch *batch)
{
    for (struct event *event; (event = result_queue_first(&batch->results)); result_queue_drop_first(&batch->results))
        if (!deliver(batch, event))
            return batch->caller_is_gone;
    if (batch->has_ended || has_jobs_left(batch) || has_running_jobs(batch))
        return true;
    if (batch->last_line.header.kind && !deliver(batch, &batch->last_line))
        return batch->caller_is_gone;
    event_free(&batch->last_line);
    batch->has_ended = deliver(batch, &(struct event){.header.kind = EVENT_END});
    return batch->has_ended || batch->caller_is_gone;
}

static bool has_something_due(struct batch *batch)
{
    return !batch->caller_is_gone && !batch->has_ended &&
           (result_queue_first(&batch->results) || (!has_jobs_left(batch) && !has_running_jobs(batch)));
}

static void await_events(struct batch *batch, int64_t deadline)
{
    struct pollfd watched[FIRST_SLOT + BATCH_CONCURRENCY_MAX] = {
        [CONTROL] = {.fd = batch->control, .events = POLLIN},
        [CALLER] = {.fd = batch->caller_is_gone || batch->has_ended ? -1 : batch->caller},
    };
    for (size_t i = 0; i < batch->concurrency; i++)
        watched[FIRST_SLOT + i] =
            (struct pollfd){.fd = batch->slots[i].is_held ? batch->slots[i].socket : -1, .events = POLLIN};
    if (poll(watched, FIRST_SLOT + batch->concurrency, deadline == NEVER ? -1 : clock_ms_until(deadline)) <= 0)
        return;
    for (size_t i = 0; i < batch->concurrency; i++)
        if (watched[FIRST_SLOT + i].revents)
            read_runner(batch, &batch->slots[i]);
    if (watched[CALLER].revents)
        lose_caller(batch);
    if (watched[CONTROL].revents)
        batch->hooks->take_control(batch->context);
}

void batch_run(struct batch *batch)
{
    const struct engine *engine = batch->config.engine;
    /* What a crash left is no reason to refuse this batch; `runtier gc` reports it. */
    backends_sweep(&engine->mounts, &engine->audit, &(size_t){0}, &(struct error){0});
    for (;;) {
        /* The runners get their next jobs first, and again if the delivery has made room for more. */
        advance_slots(batch);
        int64_t retry_at = deliver_due(batch) ? NEVER : clock_now() + DELIVERY_INTERVAL;
        int64_t wake_at = advance_slots(batch);
        if (batch->slots_held == 0 && (batch->has_ended || batch->caller_is_gone))
            break;
        /* That may have ended a job, or the batch. */
        if (retry_at == NEVER && has_something_due(batch))
            continue;
        await_events(batch, MIN(wake_at, retry_at));
    }
    audit_batch_end(&engine->audit, batch->results.next, &batch->failure, &(struct error){0});
}
