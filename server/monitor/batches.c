#include "server/monitor/batches.h"

#include <string.h>

#include "server/monitor/metrics.h"
#include "server/monitor/request_plan.h"
#include "server/monitor/workers.h"

/* How long a slot is kept among equals, since each change of hands costs a sandbox's start. */
#define TIME_SLICE (2 * SECOND)
/* A recalled slot's job may go on for long, so another is recalled after this. */
#define RECALL_INTERVAL (100 * MILLISECOND)

enum { BATCHES_PER_CALLER = 16 };

static int64_t next_recall;

static bool is_batch(const struct queued_request *request)
{
    return request->command.message.operation == API_BATCH;
}

void batches_submit(struct queued_request *request)
{
    size_t running = 0;
    for (struct admission_entry *entry = queue_admission()->running; entry; entry = entry->next)
        running += is_batch(REQUEST_OF(entry)) && REQUEST_OF(entry)->account == request->account;
    if (running >= BATCHES_PER_CALLER) {
        struct error err;
        error_set(&err, ERROR_BUSY, "you have the maximum of %d batches running; wait for one, or join them",
                  BATCHES_PER_CALLER);
        queue_refuse(request, &err);
        return;
    }
    request_plan(request);
    queue_submit(request);
}

void batch_answer_slot(struct queued_request *slot, const struct error *refusal)
{
    slot->granted_at = clock_now();
    worker_send_notice(REQUEST_OF(slot->entry.batch)->worker, COMMAND_SLOT, slot->command.id, refusal);
}

/* It is planned under the policy that is now in force, so a caller that has lost the role gets no further slot. */
static void queue_slot(struct queued_request *batch)
{
    struct queued_request *slot = queue_make_request(API_BATCH_SLOT, batch->account, "");
    slot->entry.batch = &batch->entry;
    slot->credentials = batch->credentials;
    slot->command.message.jobs = batch->command.message.jobs;
    buffer_append(&slot->packed_head, batch->packed_head.data, batch->packed_head.length);
    request_plan(slot);
    queue_submit(slot);
}

/* With `id` NULL, any of them. */
static struct queued_request *find_slot(struct admission_entry *entries, const struct queued_request *batch,
                                        const char *id)
{
    for (struct admission_entry *entry = entries; entry; entry = entry->next)
        if (entry->batch == &batch->entry && (!id || strncmp(REQUEST_OF(entry)->command.id, id, RANDOM_ID_LENGTH) == 0))
            return REQUEST_OF(entry);
    return NULL;
}

void batch_take_report(struct queued_request *batch, const struct worker_report *report)
{
    struct queued_request *slot;
    if (report->kind == REPORT_WANTS_SLOT)
        queue_slot(batch);
    else if (report->kind == REPORT_BATCH_JOB)
        metrics_count_run(batch, report, report->duration);
    else if (report->kind == REPORT_SLOT_FREE && (slot = find_slot(queue_admission()->running, batch, report->slot)))
        queue_free(slot);
}

void batch_free_slots(const struct queued_request *batch)
{
    const struct admission *admission = queue_admission();
    for (struct queued_request *slot;
         (slot = find_slot(admission->waiting, batch, NULL) ?: find_slot(admission->running, batch, NULL));)
        queue_free(slot);
}

void batches_send_policy(void)
{
    for (struct admission_entry *entry = queue_admission()->running; entry; entry = entry->next) {
        struct queued_request *request = REQUEST_OF(entry);
        if (is_batch(request) && request->worker && worker_send_policy(request->worker) < 0)
            worker_dismiss(request->worker);
    }
}

/* Returns when the slot should go to that request, or NEVER. Callers are evened out first, and then one caller's
 * batches. */
static int64_t due_back_at(const struct queued_request *slot, const struct queued_request *waiting)
{
    bool is_same_caller = slot->account == waiting->account;
    size_t has = is_same_caller ? admission_slots_held(&slot->entry) : slot->entry.share->running;
    size_t other_has = is_same_caller ? admission_slots_held(&waiting->entry) : waiting->entry.share->running;
    if (slot->is_recalled || slot->entry.batch == waiting->entry.batch || has <= other_has)
        return NEVER;
    return has > other_has + 1 ? 0 : slot->granted_at + TIME_SLICE;
}

int64_t batches_tick(void)
{
    const struct admission *admission = queue_admission();
    struct queued_request *chosen = NULL;
    int64_t earliest = NEVER;
    if (!admission->waiting)
        return NEVER;
    if (clock_now() < next_recall)
        return next_recall;
    for (struct admission_entry *entry = admission->running; entry; entry = entry->next) {
        const struct admission_entry *waiting = entry->batch ? admission_next_in_turn(admission, entry) : NULL;
        int64_t due = waiting ? due_back_at(REQUEST_OF(entry), REQUEST_OF(waiting)) : NEVER;
        if (due < earliest) {
            earliest = due;
            chosen = REQUEST_OF(entry);
        }
    }
    if (!chosen || clock_now() < earliest)
        return earliest;
    chosen->is_recalled = true;
    worker_send_notice(REQUEST_OF(chosen->entry.batch)->worker, COMMAND_RECALL, chosen->command.id, NULL);
    return next_recall = clock_now() + RECALL_INTERVAL;
}
