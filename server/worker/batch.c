#include "server/worker/batch.h"

#include <errno.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "server/batch/batch.h"

/* The files of results that wait in the socket are bounded by nothing else. This is a few messages' worth. */
enum { UNREAD_BEFORE_FILES_MAX = 4096 };

struct served_batch {
    struct active_request *active;
    struct batch batch;
    struct policy *reloaded; /* NULL until a reload */
};

static enum delivery deliver(void *context, struct event *event)
{
    const struct served_batch *served = context;
    int socket = served->active->fds[COMMAND_FD_REPLY], unread = 0;
    const struct spool *payload = &event->payload;
    const struct outgoing_event passed = {
        .kind = event->header.kind,
        .number = event->header.number,
        .payload = payload->has_file ? spool_whole(payload)
                                     : (struct bytes){.data = payload->tail.data, .length = payload->tail.length},
        .files = event->files,
        .file_count = event->file_count,
    };
    if (event_has_files(event) && ioctl(socket, SIOCOUTQ, &unread) == 0 && unread > UNREAD_BEFORE_FILES_MAX)
        return DELIVER_LATER;
    if (event_send(socket, &passed) == 0)
        return DELIVERED;
    return errno == EAGAIN ? DELIVER_LATER : CALLER_GONE;
}

static void report(const struct served_batch *served, struct worker_report *report)
{
    memcpy(report->id, served->active->command.id, sizeof(report->id));
    worker_send_report(served->active->worker, report, -1);
}

static void ask_for_slot(void *context)
{
    report(context, &(struct worker_report){.kind = REPORT_WANTS_SLOT});
}

static void release_slot(void *context, const char *id)
{
    struct worker_report released = {.kind = REPORT_SLOT_FREE};
    snprintf(released.slot, sizeof(released.slot), "%s", id);
    report(context, &released);
}

static void count_job(void *context, const struct runner_report *job, int64_t duration)
{
    report(
        context,
        &(struct worker_report){
            .kind = REPORT_BATCH_JOB, .status = job->status, .ran = job->ran, .warm = job->warm, .duration = duration});
}

static void free_policy(struct policy *policy)
{
    if (policy)
        policy_free(policy);
    free(policy);
}

/* The present runners have copies of the old policy, so each is replaced after its job. */
static void take_policy(struct served_batch *served, const struct active_request *command)
{
    struct batch *batch = &served->batch;
    struct policy *policy = xcalloc(1, sizeof(*policy));
    struct error err = {ERROR_APPROVAL_DENIED,
                        "the batch was approved under a policy that has been replaced; send the rest again"};
    if (shared_policy_read(policy, command->fds[0], buffer_text(&command->packed_head), &err) < 0 ||
        (batch->config.is_approved && strcmp(policy->digest.hex, batch->config.policy->digest.hex) != 0)) {
        free_policy(policy);
        batch_stop(batch, &err);
        return;
    }
    free_policy(served->reloaded);
    served->reloaded = policy;
    batch->config.policy = policy;
    batch->config.engine->audit.settings = policy->audit;
    batch_recall_slot(batch, NULL);
}

static void take_command(void *context)
{
    struct served_batch *served = context;
    struct batch *batch = &served->batch;
    struct active_request *received = active_request_receive(served->active->worker);
    if (!received) {
        batch->control = -1;
        batch_stop(batch, &(struct error){ERROR_SERVER_UNAVAILABLE,
                                          "the server stopped; send the rest again once it is back"});
        return;
    }
    const struct worker_command *command = &received->command;
    if (command->kind == COMMAND_SLOT && command->refusal.code == ERROR_NONE)
        batch_add_slot(batch, command->id);
    else if (command->kind == COMMAND_SLOT)
        batch_refuse_slot(batch, &command->refusal);
    else if (command->kind == COMMAND_RECALL)
        batch_recall_slot(batch, command->id);
    else if (command->kind == COMMAND_NEW_POLICY)
        take_policy(served, received);
    else
        batch_stop(batch, &(struct error){ERROR_CANCELLED, "cancelled"});
    active_request_end(received);
}

/* The contents are copied, so that the front cannot change a job once it has been checked, approved or audited. */
static int open_batch(struct served_batch *served, struct error *err)
{
    CLEANUP(spool_free) struct spool body = {0};
    struct active_request *active = served->active;
    struct batch *batch = &served->batch;
    const struct node *top;
    if (active_request_read_document(active, &batch->arena, &top, &body, err) < 0)
        return -1;
    struct bytes contents = spool_whole(&body);
    if (bytes_copy_to(&batch->request.contents, &contents, err) < 0)
        return fail_as(err, ERROR_BUSY, "the request is large");
    *err = active->command.refusal;
    if (err->code != ERROR_NONE || batch_open(batch, top, &active->command.message.jobs, err) < 0)
        return -1;
    return batch_begin(batch, active->cancel_fd, false, err);
}

void start_batch(struct active_request *request)
{
    static const struct batch_hooks hooks = {.deliver = deliver,
                                             .take_control = take_command,
                                             .ask_for_slot = ask_for_slot,
                                             .release_slot = release_slot,
                                             .count_job = count_job};
    struct worker_state *worker = request->worker;
    AUTO_FREE struct served_batch *served = xcalloc(1, sizeof(*served));
    struct batch *batch = &served->batch;
    struct error err;
    served->active = request;
    batch->hooks = &hooks;
    batch->context = served;
    batch->control = worker->control;
    batch->caller = request->fds[COMMAND_FD_REPLY];
    batch->config = (struct runner_config){
        .engine = &worker->engine, .policy = worker->policy, .id = request->command.id, .setup_files = -1};
    batch->request.contents.state = batch->request.index.state = &worker->engine.state;
    if (worker_check_engine(worker, &err) < 0) {
        active_request_refuse(request, &err);
    } else if (open_batch(served, &err) < 0) {
        /* To a client, `cancelled` is a job's verdict and comes with a success. */
        if (err.code == ERROR_CANCELLED)
            error_set(&err, ERROR_SERVER_UNAVAILABLE,
                      "the server stopped or reloaded while the batch awaited approval; try again");
        batch_audit_refusal(batch, &err);
        active_request_refuse(request, &err);
    } else {
        event_send(batch->caller, &(struct outgoing_event){.kind = EVENT_BATCH});
        batch_run(batch);
        request->report.note = batch->failure;
    }
    batch_free(batch);
    free_policy(served->reloaded);
    active_request_end(request);
}
