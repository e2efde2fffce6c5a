/* Streaming one file into or out of a session's workspace. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/audit/events.h"
#include "runtime/sandbox/exchange.h"
#include "runtime/sandbox/room.h"
#include "server/protocol/events.h"
#include "server/worker/worker.h"

enum { STALL_MS = 30000 };

struct transfer {
    struct sandbox *sandbox;
    struct active_request *active;
    struct arena arena;
    const char *path;
    uint64_t bytes, disk;
    uint64_t room; /* what can be put in without running out of memory */
    struct buffer frames;
    int client;
    uint64_t size;        /* of the file that is read */
    struct buffer unsent; /* of that file */
    bool has_begun_reply, client_is_lost;
    struct error refusal; /* which leaves the sandbox fit for use, unlike an error that is returned */
};

static int send_frames(struct transfer *transfer, struct error *err)
{
    struct exchange exchange = exchange_begin(transfer->sandbox, -1);
    return exchange_send(&exchange, &transfer->frames, err);
}

static int receive_frame(struct transfer *transfer, struct frame *frame, struct error *err)
{
    struct exchange exchange = exchange_begin(transfer->sandbox, -1);
    return exchange_receive(&exchange, frame, err);
}

static bool is_too_large(struct transfer *transfer, uint64_t bytes)
{
    if (bytes > transfer->disk)
        error_set(&transfer->refusal, ERROR_TOO_LARGE, "the file is more than the session's disk or memory limit of %s",
                  LIMIT_TEXT(LIMIT_DISK, transfer->disk));
    else if (bytes > transfer->room)
        sandbox_explain_lack_of_room(transfer->room, &transfer->refusal);
    return bytes > MIN(transfer->disk, transfer->room);
}

/* Returns whether there is more to come. */
static bool take_piece(struct transfer *transfer)
{
    CLEANUP(event_free) struct event event = {0};
    struct pollfd watched[] = {{transfer->client, POLLIN, 0}, {transfer->active->cancel, POLLIN, 0}};
    if (poll(watched, COUNT_OF(watched), STALL_MS) <= 0 || watched[1].revents ||
        event_receive(transfer->client, &event, false) <= 0 ||
        (event.header.kind != EVENT_DATA && event.header.kind != EVENT_END)) {
        error_set(&transfer->refusal, ERROR_INVALID_REQUEST, "the upload was cut short, so nothing was written");
        return false;
    }
    const struct buffer *bytes = &event.payload.tail;
    if (is_too_large(transfer, transfer->bytes += bytes->length))
        return false;
    for (size_t at = 0; at < bytes->length; at += FRAME_CHUNK_BYTES)
        frame_append(&transfer->frames, FRAME_FILE_DATA, NULL, 0, bytes->data + at,
                     MIN(bytes->length - at, FRAME_CHUNK_BYTES));
    return event.header.kind == EVENT_DATA;
}

static void send_unsent(struct transfer *transfer)
{
    struct buffer *unsent = &transfer->unsent;
    while (!transfer->client_is_lost && (unsent->length || !transfer->has_begun_reply)) {
        const struct outgoing_event event = {
            .kind = transfer->has_begun_reply ? EVENT_DATA : EVENT_FILE,
            .number = transfer->size,
            .payload = {.data = unsent->data, .length = MIN(unsent->length, (size_t)EVENT_INLINE_MAX)},
        };
        struct pollfd watched[] = {{transfer->client, POLLOUT, 0}, {transfer->active->cancel, POLLIN, 0}};
        if (event_send(transfer->client, &event) == 0) {
            transfer->has_begun_reply = true;
            buffer_drop_front(unsent, event.payload.length);
        } else {
            transfer->client_is_lost =
                errno != EAGAIN || poll(watched, COUNT_OF(watched), STALL_MS) == 0 || watched[1].revents;
        }
    }
    buffer_truncate(unsent, 0);
}

static int upload(struct transfer *transfer, struct error *err)
{
    struct frame frame;
    const struct request_message *message = &transfer->active->command.message;
    struct wire_file file = {.type = FILE_REGULAR, .follows_links = true, .attributes = message->attributes};
    transfer->room = sandbox_room(transfer->sandbox);
    if (is_too_large(transfer, message->declared_bytes))
        return 0;
    event_send(transfer->client, &(struct outgoing_event){.kind = EVENT_PROCEED});
    frame_append(&transfer->frames, FRAME_FILE_BEGIN, &file, sizeof(file), transfer->path, strlen(transfer->path));
    while (take_piece(transfer))
        if (send_frames(transfer, err) < 0)
            return -1;
    frame_append_empty(&transfer->frames, transfer->refusal.code == ERROR_NONE ? FRAME_FILE_END : FRAME_FILE_ABORT);
    frame_append_empty(&transfer->frames, FRAME_SYNC);
    if (send_frames(transfer, err) < 0 || receive_frame(transfer, &frame, err) < 0)
        return -1;
    if (frame.kind == FRAME_NOT_STORED)
        error_set(&transfer->refusal, ERROR_CONFLICT, "%.*s", (int)frame.length, frame.payload);
    else if (frame.kind != FRAME_READY)
        return sandbox_violation(transfer->sandbox, err);
    return 0;
}

static void withhold(struct transfer *transfer)
{
    error_set(&transfer->refusal, ERROR_SECRET_DENIED,
              "\"%.300s\" holds a secret, so it is withheld; write a copy without it, or if the value is an ordinary "
              "word, give the secret `mask: false` in the policy",
              transfer->path);
}

/* If the client goes, the rest is still read from the init, so that the session can go on. */
static int take_contents(struct transfer *transfer, const struct frame *begin, bool pass_on, struct error *err)
{
    struct mask_stream search = {&transfer->sandbox->secrets->mask, .letter_case = CASE_EXACT};
    struct wire_file file;
    struct frame frame;
    frame_head(begin, &file, sizeof(file));
    if (file.size > transfer->disk)
        return sandbox_violation(transfer->sandbox, err);
    transfer->refusal.code = ERROR_NONE;
    transfer->bytes = 0;
    transfer->size = file.size;
    int outcome;
    while ((outcome = receive_frame(transfer, &frame, err)) == 0 && frame.kind == FRAME_FILE_DATA && frame.length &&
           frame.length <= file.size - transfer->bytes) {
        transfer->bytes += frame.length;
        mask_stream_add(&search, frame.payload, frame.length, pass_on && !search.found ? &transfer->unsent : NULL);
        /* The last bytes wait until the transfer is in the audit log. */
        if (pass_on && !search.found && transfer->bytes < file.size && transfer->unsent.length)
            send_unsent(transfer);
    }
    mask_stream_finish(&search, pass_on ? &transfer->unsent : NULL);
    if (search.found)
        withhold(transfer);
    if (outcome == 0 && (frame.kind != FRAME_FILE_END || transfer->bytes != file.size))
        return sandbox_violation(transfer->sandbox, err);
    return outcome;
}

static int fetch(struct transfer *transfer, bool pass_on, struct error *err)
{
    AUTO_BUFFER struct buffer pattern = {0};
    struct frame frame;
    for (const char *at = transfer->path; *at; at++)
        buffer_format(&pattern, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    frame_append_text(&transfer->frames, FRAME_PATTERN, buffer_text(&pattern));
    frame_append(&transfer->frames, FRAME_COLLECT, &(struct wire_collect){transfer->disk}, sizeof(struct wire_collect),
                 NULL, 0);
    error_set(&transfer->refusal, ERROR_NOT_FOUND, "the workspace has no file \"%.300s\"", transfer->path);
    if (send_frames(transfer, err) < 0 || receive_frame(transfer, &frame, err) < 0)
        return -1;
    for (int depth = 0; frame.kind == FRAME_DIRECTORY && depth < WORKSPACE_DEPTH_MAX; depth++)
        if (receive_frame(transfer, &frame, err) < 0)
            return -1;
    if (frame.kind == FRAME_SKIPPED)
        error_set(&transfer->refusal, ERROR_NOT_FOUND,
                  "\"%.300s\" is not a readable, regular file within the disk limit, or lies behind a link",
                  transfer->path);
    else if (frame.kind == FRAME_FILE_BEGIN && take_contents(transfer, &frame, pass_on, err) < 0)
        return -1;
    if (frame.kind != FRAME_COLLECTED && receive_frame(transfer, &frame, err) < 0)
        return -1;
    return frame.kind == FRAME_COLLECTED ? 0 : sandbox_violation(transfer->sandbox, err);
}

/* A reply cannot be taken back once it has begun, so where there are secrets the file is searched before it is sent. */
static int download(struct transfer *transfer, struct error *err)
{
    if (transfer->sandbox->secrets->mask.count && fetch(transfer, false, err) < 0)
        return -1;
    return transfer->refusal.code == ERROR_NONE ? fetch(transfer, true, err) : 0;
}

static void transfer_file(struct worker_state *worker, struct active_request *active, bool inward)
{
    const struct limits *limits = &worker->head.plan.sandbox.limits;
    struct transfer transfer = {&worker->prepared.sandbox, active, .client = active->fds[COMMAND_FD_REPLY]};
    struct error err;
    transfer.disk = MIN(limits->value[LIMIT_DISK], inward ? limits->value[LIMIT_MEMORY] : UINT64_MAX);
    transfer.path = path_clean(&transfer.arena, active->command.message.path);
    const char *fault = path_workspace_fault(transfer.path);
    if (fault) {
        error_set(&transfer.refusal, ERROR_INVALID_REQUEST, "\"%.200s\" %s", transfer.path, fault);
    } else if (inward ? sandbox_limit(transfer.sandbox, limits, &err) < 0 || upload(&transfer, &err) < 0
                      : download(&transfer, &err) < 0) {
        sandbox_kill(transfer.sandbox);
        transfer.refusal = err;
    }
    session_report_state(worker, &active->report);
    if (!active->report.session_lives)
        error_set(&transfer.refusal, ERROR_SESSION_ENDED,
                  "the session has ended, and its files and variables are lost: %s", active->report.note.message);
    else if (transfer.refusal.code == ERROR_NONE &&
             audit_transfer(&worker->engine.audit, inward, transfer.path, transfer.bytes, &err) < 0)
        transfer.refusal = err;

    const struct outgoing_event stored = {.kind = EVENT_STORED,
                                          .number = transfer.bytes,
                                          .payload = {.data = transfer.path, .length = strlen(transfer.path)}};
    if (transfer.refusal.code == ERROR_NONE && inward)
        event_send(transfer.client, &stored);
    else if (transfer.refusal.code == ERROR_NONE)
        send_unsent(&transfer);
    else if (!transfer.has_begun_reply)
        active_request_refuse(active, &transfer.refusal);
    buffer_free(&transfer.unsent);
    buffer_free(&transfer.frames);
    arena_free(&transfer.arena);
}

void start_upload(struct worker_state *worker, struct active_request *active)
{
    transfer_file(worker, active, true);
}

void start_download(struct worker_state *worker, struct active_request *active)
{
    transfer_file(worker, active, false);
}
