/* Streaming one file into or out of a session's workspace. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/audit/events.h"
#include "runtime/policy/attribute_fields.h"
#include "runtime/sandbox/exchange.h"
#include "runtime/sandbox/room.h"
#include "server/worker/sender.h"
#include "server/worker/worker.h"

enum { UPLOAD_STALL_MS = 30000 };

struct transfer {
    struct sandbox *sandbox;
    struct active_request *active;
    struct arena arena;
    const char *path;
    uint64_t bytes, disk;
    uint64_t room; /* what can be put in without running out of memory */
    struct buffer frames;
    struct sender sender;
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

static int read_attributes(struct transfer *transfer, struct attributes *attributes)
{
    const struct request_message *message = &transfer->active->command.message;
    const struct document query = {.code = ERROR_INVALID_REQUEST, .arena = &transfer->arena};
    struct field mode = field_of_text(&query, "mode", arena_copy(query.arena, message->mode, sizeof(message->mode)));
    struct field mtime =
        field_of_text(&query, "mtime", arena_copy(query.arena, message->mtime, sizeof(message->mtime)));
    mode.node = message->mode[0] ? mode.node : NULL;
    mtime.node = message->mtime[0] ? mtime.node : NULL;
    return attributes_read(&mode, &mtime, attributes, &transfer->refusal);
}

/* Returns whether there is more to come. */
static bool take_piece(struct transfer *transfer)
{
    AUTO_BUFFER struct buffer bytes = {0};
    struct piece piece;
    int client = transfer->sender.socket;
    struct pollfd watched[] = {{client, POLLIN, 0}, {transfer->active->cancel, POLLIN, 0}};
    if (poll(watched, COUNT_OF(watched), UPLOAD_STALL_MS) <= 0 || watched[1].revents ||
        piece_receive(client, &piece, &bytes, NULL) <= 0) {
        error_set(&transfer->refusal, ERROR_INVALID_REQUEST, "the upload was cut short, so nothing was written");
        return false;
    }
    if (is_too_large(transfer, transfer->bytes += bytes.length))
        return false;
    for (size_t at = 0; at < bytes.length; at += FRAME_CHUNK_BYTES)
        frame_append(&transfer->frames, FRAME_FILE_DATA, NULL, 0, bytes.data + at,
                     MIN(bytes.length - at, FRAME_CHUNK_BYTES));
    return !piece.last;
}

static int upload(struct transfer *transfer, struct error *err)
{
    struct frame frame;
    struct wire_file file = {.type = FILE_REGULAR, .follows_links = true};
    transfer->room = sandbox_room(transfer->sandbox);
    if (read_attributes(transfer, &file.attributes) < 0 ||
        is_too_large(transfer, transfer->active->command.message.number))
        return 0;
    piece_send(transfer->sender.socket, (struct piece){HTTP_CONTINUE}, NULL, 0, -1);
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

    struct json json = json_to_buffer(&transfer->sender.pending, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "path", transfer->path);
    json_integer(&json, "bytes", (int64_t)transfer->bytes);
    json_object_end(&json);
    json_finish(&json);
    transfer->sender.next = (struct piece){HTTP_OK, CONTENT_JSON, .length = transfer->sender.pending.length};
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
    struct sender *sender = &transfer->sender;
    struct wire_file file;
    struct frame frame;
    frame_head(begin, &file, sizeof(file));
    if (file.size > transfer->disk)
        return sandbox_violation(transfer->sandbox, err);
    transfer->refusal.code = ERROR_NONE;
    transfer->bytes = 0;
    sender->next = (struct piece){HTTP_OK, CONTENT_BYTES, .length = file.size};
    int outcome;
    while ((outcome = receive_frame(transfer, &frame, err)) == 0 && frame.kind == FRAME_FILE_DATA && frame.length &&
           frame.length <= file.size - transfer->bytes) {
        transfer->bytes += frame.length;
        mask_stream_add(&search, frame.payload, frame.length, pass_on && !search.found ? &sender->pending : NULL);
        /* The last bytes wait until the transfer is in the audit log. */
        if (pass_on && !search.found && transfer->bytes < file.size)
            sender_flush(sender, false, transfer->active->cancel);
    }
    mask_stream_finish(&search, pass_on ? &sender->pending : NULL);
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
    struct transfer transfer = {&worker->prepared.sandbox, active,
                                .sender = {active->fds[COMMAND_FD_REPLY], worker->control}};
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

    active->report.http_status = HTTP_OK;
    if (transfer.refusal.code == ERROR_NONE)
        sender_flush(&transfer.sender, true, active->cancel);
    else if (inward || transfer.bytes == 0 || transfer.sender.next.status)
        active_request_refuse(active, &transfer.refusal);
    buffer_free(&transfer.sender.pending);
    buffer_free(&transfer.frames);
    arena_free(&transfer.arena);
}

void put_file(struct worker_state *worker, struct active_request *active)
{
    transfer_file(worker, active, true);
}

void get_file(struct worker_state *worker, struct active_request *active)
{
    transfer_file(worker, active, false);
}
