#include "server/worker/transfer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/sandbox/room.h"
#include "runtime/sandbox/upload.h"
#include "server/protocol/events.h"
#include "server/worker/session.h"

/* How long a client may send or take nothing. */
#define STALL_TIMEOUT (30 * SECOND)

enum { CLIENT };

struct transfer {
    struct operation operation;
    struct active_request *request;
    struct supervisor *supervisor;
    int client;
    int64_t client_deadline; /* NEVER unless it is waiting for the client */
    const char *path;
    uint64_t bytes, bytes_max;
    struct result result; /* lists what a download found; its arena also holds the path and the pattern */
    struct error refusal;

    struct upload upload;
    uint64_t room; /* what can be put in without running out of memory */

    struct download download;
    struct names pattern;
    struct buffer unsent;
    bool is_audited, has_begun_reply;
};

/* Frees the transfer and its request. A reply that has begun can only be cut short. */
static void finish(struct transfer *transfer)
{
    struct active_request *request = transfer->request;
    if (transfer->refusal.code != ERROR_NONE && !transfer->has_begun_reply)
        active_request_refuse(request, &transfer->refusal);
    operation_finish(&transfer->operation);
    buffer_free(&transfer->unsent);
    result_free(&transfer->result);
    free(transfer);
    session_end_request(request);
}

/* Once the sandbox's part is over. It fails if the transfer was refused, or the session has ended meanwhile. */
static int audit(struct transfer *transfer, bool inward)
{
    if (session_check(transfer->request, &transfer->refusal) < 0 || transfer->refusal.code != ERROR_NONE)
        return -1;
    return audit_transfer(active_request_audit(transfer->request), inward, transfer->path, transfer->bytes,
                          &transfer->refusal);
}

/* Returns false if the client has stalled, or the request is cancelled. */
static bool await_client(struct transfer *transfer, short events)
{
    if (transfer->client_deadline == NEVER)
        transfer->client_deadline = clock_now() + STALL_TIMEOUT;
    operation_watch(&transfer->operation, CLIENT, transfer->client, events);
    operation_wake_at(&transfer->operation, transfer->client_deadline);
    return !transfer->request->is_cancelled && clock_now() < transfer->client_deadline;
}

static int check_size(const struct transfer *transfer, uint64_t bytes, struct error *err)
{
    if (bytes > transfer->bytes_max)
        return fail(err, ERROR_TOO_LARGE, "the file is more than the session's disk or memory limit of %s",
                    LIMIT_TEXT(LIMIT_DISK, transfer->bytes_max));
    if (bytes <= transfer->room)
        return 0;
    sandbox_explain_lack_of_room(transfer->room, err);
    return -1;
}

static int fail_as_cut_short(struct error *err)
{
    return fail(err, ERROR_INVALID_REQUEST, "the upload was cut short, so nothing was written");
}

static int take_event(struct transfer *transfer, bool is_readable, struct error *err)
{
    CLEANUP(event_free) struct event event = {0};
    if (!is_readable || transfer->request->is_cancelled)
        return await_client(transfer, POLLIN) ? 0 : fail_as_cut_short(err);
    transfer->client_deadline = NEVER;
    if (event_receive(transfer->client, &event, false) <= 0 ||
        (event.header.kind != EVENT_DATA && event.header.kind != EVENT_END))
        return fail_as_cut_short(err);
    transfer->bytes += event.payload.tail.length;
    if (check_size(transfer, transfer->bytes, err) < 0)
        return -1;
    upload_write(&transfer->upload, event.payload.tail.data, event.payload.tail.length, event.header.kind == EVENT_END);
    return 0;
}

static void advance_upload(struct operation *operation, const short ready[WATCHED_MAX])
{
    struct transfer *transfer = OWNER_OF(operation, struct transfer, operation);
    struct upload *upload = &transfer->upload;
    if (operation_is_running(&upload->operation) && upload_wants_data(upload) &&
        take_event(transfer, ready[CLIENT], &transfer->refusal) < 0)
        upload_cancel(upload);
    if (operation_is_running(&upload->operation))
        return;
    if (transfer->refusal.code == ERROR_NONE)
        transfer->refusal = upload->outcome;
    if (audit(transfer, true) == 0) {
        const struct outgoing_event stored = {
            .kind = EVENT_STORED,
            .number = transfer->bytes,
            .payload = {.data = transfer->path, .length = strlen(transfer->path)},
        };
        active_request_report(transfer->request, -1);
        event_send(transfer->client, &stored);
    }
    finish(transfer);
}

/* With `stream` NULL the file is only searched for secrets. */
static void fetch(struct transfer *transfer, struct buffer *stream)
{
    transfer->result.file_count = 0;
    download_start(&transfer->download, transfer->supervisor,
                   &(struct collection){.patterns = transfer->pattern,
                                        .budget_bytes = transfer->bytes_max,
                                        .destination = {.dir = -1, .stream = stream},
                                        .result = &transfer->result});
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

enum sending { ALL_SENT, AWAITING_CLIENT, CLIENT_LOST };

static enum sending send_unsent(struct transfer *transfer)
{
    struct buffer *unsent = &transfer->unsent;
    while (unsent->length || !transfer->has_begun_reply) {
        const struct outgoing_event event = {
            .kind = transfer->has_begun_reply ? EVENT_DATA : EVENT_FILE,
            .number = transfer->download.collector.file.size,
            .payload = {.data = unsent->data, .length = MIN(unsent->length, (size_t)EVENT_INLINE_MAX)},
        };
        if (event_send(transfer->client, &event) < 0)
            return errno == EAGAIN && await_client(transfer, POLLOUT) ? AWAITING_CLIENT : CLIENT_LOST;
        transfer->has_begun_reply = true;
        transfer->client_deadline = NEVER;
        buffer_drop_front(unsent, event.payload.length);
        /* The download can now ask the init for more. */
        loop_repeat(transfer->operation.loop);
    }
    return ALL_SENT;
}

/* Returns whether the sandbox's part is still going on. */
static bool continue_download(struct transfer *transfer)
{
    struct download *download = &transfer->download;
    const struct collector *collector = &download->collector;
    if (operation_is_running(&download->operation)) {
        /* The last bytes wait until the transfer is in the audit log. */
        bool may_send =
            transfer->unsent.length && collector->received < collector->file.size && !collector->search.found;
        if (!may_send || send_unsent(transfer) != CLIENT_LOST)
            return true;
        download_cancel(download);
        transfer->bytes = collector->received;
        return false;
    }
    if (transfer->refusal.code != ERROR_NONE)
        return false;
    if (transfer->result.file_count && !collector->request.destination.stream) {
        fetch(transfer, &transfer->unsent);
        return true;
    }
    if (!transfer->result.file_count)
        explain_absence(transfer);
    transfer->bytes = collector->file.size;
    return false;
}

static void advance_download(struct operation *operation, const short ready[WATCHED_MAX])
{
    (void)ready;
    struct transfer *transfer = OWNER_OF(operation, struct transfer, operation);
    if (!transfer->is_audited) {
        if (continue_download(transfer))
            return;
        transfer->is_audited = audit(transfer, false) == 0;
    }
    if (!transfer->is_audited || !transfer->download.is_complete || send_unsent(transfer) != AWAITING_CLIENT)
        finish(transfer);
}

/* If the path is bad, the transfer has its refusal, and its operation ends it. */
static struct transfer *begin(struct active_request *request, void (*advance)(struct operation *, const short *))
{
    struct worker_state *worker = request->worker;
    struct transfer *transfer = xcalloc(1, sizeof(*transfer));
    transfer->operation.advance = advance;
    transfer->request = request;
    transfer->supervisor = &worker->prepared.supervisor;
    transfer->client = request->fds[COMMAND_FD_REPLY];
    transfer->client_deadline = NEVER;
    transfer->bytes_max = worker->head.plan.sandbox.limits.value[LIMIT_DISK];
    transfer->path = path_clean(&transfer->result.arena, request->command.message.path);
    const char *fault = path_workspace_fault(transfer->path);
    if (fault)
        error_set(&transfer->refusal, ERROR_INVALID_REQUEST, "\"%.200s\" %s", transfer->path, fault);
    operation_start(&transfer->operation, &transfer->supervisor->loop);
    return transfer;
}

void start_upload(struct active_request *request)
{
    const struct request_message *message = &request->command.message;
    const struct limits *limits = &request->worker->head.plan.sandbox.limits;
    struct transfer *transfer = begin(request, advance_upload);
    struct sandbox *sandbox = &transfer->supervisor->sandbox;
    struct error err;
    if (transfer->refusal.code != ERROR_NONE)
        return;
    if (sandbox_set_limits(sandbox, limits, &err) < 0)
        supervisor_fail_with(transfer->supervisor, &err);
    transfer->bytes_max = MIN(transfer->bytes_max, limits->value[LIMIT_MEMORY]);
    transfer->room = sandbox_room(sandbox);
    if (check_size(transfer, message->declared_bytes, &transfer->refusal) < 0)
        return;
    event_send(transfer->client, &(struct outgoing_event){.kind = EVENT_PROCEED});
    upload_start(&transfer->upload, transfer->supervisor, transfer->path, message->attributes);
}

void start_download(struct active_request *request)
{
    AUTO_BUFFER struct buffer pattern = {0};
    struct transfer *transfer = begin(request, advance_download);
    struct arena *arena = &transfer->result.arena;
    if (transfer->refusal.code != ERROR_NONE)
        return;
    for (const char *at = transfer->path; *at; at++)
        buffer_format(&pattern, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    names_add(arena, &transfer->pattern, arena_string(arena, buffer_text(&pattern)));
    /* A reply cannot be taken back once it has begun, so where there are secrets the file is searched first. */
    fetch(transfer, transfer->supervisor->secrets->mask.count ? NULL : &transfer->unsent);
}
