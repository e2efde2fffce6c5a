/* Streaming one file into or out of a session's workspace, between a front and an operation of the supervisor. */
#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/audit/events.h"
#include "runtime/sandbox/room.h"
#include "runtime/sandbox/upload.h"
#include "server/protocol/events.h"
#include "server/worker/worker.h"

#define CLIENT_PATIENCE (30 * SECOND)

enum { CLIENT, CANCEL };

struct transfer {
    struct operation operation;
    struct worker_state *worker;
    struct supervisor *supervisor;
    struct active_request *active;
    int client;
    int64_t client_deadline;
    const char *path;
    uint64_t bytes, disk;
    struct result result; /* its arena holds the rest */
    struct error refusal;

    struct upload upload;
    uint64_t room; /* what can be put in without running out of memory */

    struct download download;
    struct names pattern;
    struct buffer unsent;
    bool is_recorded, has_begun_reply;
};

static bool is_too_large(struct transfer *transfer, uint64_t bytes)
{
    if (bytes > transfer->disk)
        error_set(&transfer->refusal, ERROR_TOO_LARGE, "the file is more than the session's disk or memory limit of %s",
                  LIMIT_TEXT(LIMIT_DISK, transfer->disk));
    else if (bytes > transfer->room)
        sandbox_explain_lack_of_room(transfer->room, &transfer->refusal);
    return bytes > MIN(transfer->disk, transfer->room);
}

/* Once the sandbox's part is over: fails if the session has ended meanwhile, and otherwise audits the transfer. */
static int record(struct transfer *transfer, bool inward)
{
    struct worker_report *report = &transfer->active->report;
    session_report_state(transfer->worker, report);
    if (!report->session_lives)
        return fail(&transfer->refusal, ERROR_SESSION_ENDED,
                    "the session has ended, and its files and variables are lost: %s", report->note.message);
    if (transfer->refusal.code != ERROR_NONE)
        return -1;
    return audit_transfer(&transfer->worker->engine.audit, inward, transfer->path, transfer->bytes, &transfer->refusal);
}

/* Returns false if the client has stalled or cancelled. */
static bool await_client(struct transfer *transfer, short events, const short ready[WATCHED_MAX])
{
    if (transfer->client_deadline == NEVER)
        transfer->client_deadline = clock_now() + CLIENT_PATIENCE;
    operation_watch(&transfer->operation, CLIENT, transfer->client, events);
    operation_watch(&transfer->operation, CANCEL, transfer->active->cancel, POLLIN);
    operation_wake_at(&transfer->operation, transfer->client_deadline);
    return !ready[CANCEL] && clock_now() < transfer->client_deadline;
}

static void take_piece(struct transfer *transfer, const short ready[WATCHED_MAX])
{
    CLEANUP(event_free) struct event event = {0};
    if (!ready[CLIENT] && await_client(transfer, POLLIN, ready))
        return;
    transfer->client_deadline = NEVER;
    if (!ready[CLIENT] || ready[CANCEL] || event_receive(transfer->client, &event, false) <= 0 ||
        (event.header.kind != EVENT_DATA && event.header.kind != EVENT_END))
        error_set(&transfer->refusal, ERROR_INVALID_REQUEST, "the upload was cut short, so nothing was written");
    else if (!is_too_large(transfer, transfer->bytes += event.payload.tail.length))
        upload_write(&transfer->upload, event.payload.tail.data, event.payload.tail.length,
                     event.header.kind == EVENT_END);
    if (transfer->refusal.code != ERROR_NONE)
        upload_cancel(&transfer->upload);
}

static void advance_upload(struct operation *operation, const short ready[WATCHED_MAX])
{
    struct transfer *transfer = OWNER_OF(operation, struct transfer, operation);
    if (operation_is_running(&transfer->upload.operation) && upload_wants_data(&transfer->upload))
        take_piece(transfer, ready);
    if (operation_is_running(&transfer->upload.operation))
        return;
    if (transfer->refusal.code == ERROR_NONE)
        transfer->refusal = transfer->upload.outcome;
    if (record(transfer, true) == 0)
        event_send(transfer->client,
                   &(struct outgoing_event){.kind = EVENT_STORED,
                                            .number = transfer->bytes,
                                            .payload = {.data = transfer->path, .length = strlen(transfer->path)}});
    operation_finish(operation);
}

static void begin_upload(struct transfer *transfer)
{
    const struct request_message *message = &transfer->active->command.message;
    struct error err;
    if (sandbox_set_limits(&transfer->supervisor->sandbox, &transfer->worker->head.plan.sandbox.limits, &err) < 0)
        supervisor_fail_with(transfer->supervisor, &err);
    transfer->room = sandbox_room(&transfer->supervisor->sandbox);
    if (is_too_large(transfer, message->declared_bytes))
        return;
    event_send(transfer->client, &(struct outgoing_event){.kind = EVENT_PROCEED});
    upload_start(&transfer->upload, transfer->supervisor, transfer->path, message->attributes);
}

static void fetch(struct transfer *transfer, struct buffer *stream)
{
    transfer->result.file_count = 0;
    download_start(&transfer->download, transfer->supervisor,
                   &(struct collection){.patterns = transfer->pattern,
                                        .budget_bytes = transfer->disk,
                                        .destination = {.dir = -1, .stream = stream},
                                        .result = &transfer->result});
}

/* A reply cannot be taken back once it has begun, so where there are secrets the file is searched before it is sent. */
static void begin_download(struct transfer *transfer)
{
    AUTO_BUFFER struct buffer pattern = {0};
    struct arena *arena = &transfer->result.arena;
    for (const char *at = transfer->path; *at; at++)
        buffer_format(&pattern, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    names_add(arena, &transfer->pattern, arena_string(arena, buffer_text(&pattern)));
    fetch(transfer, transfer->supervisor->secrets->mask.count ? NULL : &transfer->unsent);
}

static void explain_absence(struct transfer *transfer)
{
    const struct result *result = &transfer->result;
    if (!result->skipped_count)
        error_set(&transfer->refusal, ERROR_NOT_FOUND, "the workspace has no file \"%.300s\"", transfer->path);
    else if (strcmp(result->skipped[0].reason, SKIPPED_FOR_SECRET) == 0)
        error_set(&transfer->refusal, ERROR_SECRET_DENIED,
                  "\"%.300s\" holds a secret, so it is withheld; write a copy without it, or if the value is an "
                  "ordinary word, give the secret `mask: false` in the policy",
                  transfer->path);
    else
        error_set(&transfer->refusal, ERROR_NOT_FOUND,
                  "\"%.300s\" is not a readable, regular file within the disk limit, or lies behind a link",
                  transfer->path);
}

/* Returns 1 once all is sent, 0 if the client must be waited for, or -1. */
static int send_unsent(struct transfer *transfer, const short ready[WATCHED_MAX])
{
    struct buffer *unsent = &transfer->unsent;
    while (unsent->length || !transfer->has_begun_reply) {
        const struct outgoing_event event = {
            .kind = transfer->has_begun_reply ? EVENT_DATA : EVENT_FILE,
            .number = transfer->download.collector.file.size,
            .payload = {.data = unsent->data, .length = MIN(unsent->length, (size_t)EVENT_INLINE_MAX)},
        };
        if (event_send(transfer->client, &event) < 0)
            return errno == EAGAIN && await_client(transfer, POLLOUT, ready) ? 0 : -1;
        transfer->has_begun_reply = true;
        transfer->client_deadline = NEVER;
        buffer_drop_front(unsent, event.payload.length);
        loop_repeat(transfer->operation.loop);
    }
    return 1;
}

static void advance_download(struct operation *operation, const short ready[WATCHED_MAX])
{
    struct transfer *transfer = OWNER_OF(operation, struct transfer, operation);
    struct download *download = &transfer->download;
    if (operation_is_running(&download->operation)) {
        /* The last bytes wait until the transfer is in the audit log. */
        bool may_send = download->collector.received < download->collector.file.size &&
                        !download->collector.search.found && transfer->unsent.length;
        if (!may_send || send_unsent(transfer, ready) >= 0)
            return;
        download_cancel(download);
        transfer->bytes = download->collector.received;
    } else if (!transfer->is_recorded && transfer->refusal.code == ERROR_NONE) {
        if (transfer->result.file_count && !download->collector.request.destination.stream) {
            fetch(transfer, &transfer->unsent);
            return;
        }
        if (!transfer->result.file_count)
            explain_absence(transfer);
        transfer->bytes = download->collector.file.size;
    }
    if (!transfer->is_recorded)
        transfer->is_recorded = record(transfer, false) == 0;
    if (!transfer->is_recorded || !download->is_complete || send_unsent(transfer, ready) != 0)
        operation_finish(operation);
}

static void transfer_file(struct worker_state *worker, struct active_request *active, bool inward)
{
    const struct limits *limits = &worker->head.plan.sandbox.limits;
    struct transfer transfer = {
        .operation.advance = inward ? advance_upload : advance_download,
        .worker = worker,
        .supervisor = &worker->prepared.supervisor,
        .active = active,
        .client = active->fds[COMMAND_FD_REPLY],
        .client_deadline = NEVER,
        .disk = MIN(limits->value[LIMIT_DISK], inward ? limits->value[LIMIT_MEMORY] : UINT64_MAX),
    };
    transfer.path = path_clean(&transfer.result.arena, active->command.message.path);
    const char *fault = path_workspace_fault(transfer.path);
    if (fault)
        error_set(&transfer.refusal, ERROR_INVALID_REQUEST, "\"%.200s\" %s", transfer.path, fault);
    else
        (inward ? begin_upload : begin_download)(&transfer);
    operation_start(&transfer.operation, &transfer.supervisor->loop);
    supervisor_run(transfer.supervisor, &transfer.operation);
    if (transfer.refusal.code != ERROR_NONE && !transfer.has_begun_reply)
        active_request_refuse(active, &transfer.refusal);
    buffer_free(&transfer.unsent);
    result_free(&transfer.result);
}

void start_upload(struct worker_state *worker, struct active_request *active)
{
    transfer_file(worker, active, true);
}

void start_download(struct worker_state *worker, struct active_request *active)
{
    transfer_file(worker, active, false);
}
