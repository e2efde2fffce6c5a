#include "runtime/sandbox/baseline.h"

#include <string.h>

#include "runtime/sandbox/file_operation.h"
#include "runtime/sandbox/job_loader.h"

/* Far above what Linux has, and low enough for a positive int. */
enum { ERRNO_MAX = 4095 };

struct exchange {
    struct operation operation;
    struct supervisor *supervisor;
    uint32_t channel;
    struct spool *received; /* NULL unless it is an export */
    uint64_t room;
    bool has_news, is_closed;
    int cause;
    struct error failure;
};

static bool take_frame(struct operation *operation, const struct frame *frame)
{
    struct exchange *exchange = OWNER_OF(operation, struct exchange, operation);
    if (frame->kind == FRAME_CLOSE) {
        uint32_t cause = FRAME_HEAD(frame, struct wire_close).error;
        exchange->is_closed = true;
        exchange->cause = (int)cause;
        if (cause && exchange->failure.code == ERROR_NONE)
            error_set(&exchange->failure, file_error_code(exchange->cause), "%.*s", (int)frame->length, frame->body);
        return cause <= ERRNO_MAX;
    }
    if (frame->kind != FRAME_DATA || exchange->failure.code != ERROR_NONE)
        return true;
    if (!exchange->received || frame->length == 0)
        return false;
    exchange->has_news = true;
    if (frame->length > exchange->room)
        error_set(&exchange->failure, ERROR_TOO_LARGE, "they take far more than limits.disk, as a sparse file may");
    else if (spool_append(exchange->received, frame->body, frame->length, &exchange->failure) == 0)
        exchange->room -= frame->length;
    return true;
}

static bool has_news(const void *context)
{
    const struct exchange *exchange = context;
    return exchange->has_news || exchange->is_closed;
}

static bool wants_data(const void *context)
{
    const struct exchange *exchange = context;
    return exchange->is_closed || link_wants_data(&exchange->supervisor->link, exchange->channel);
}

/* Each piece that arrives gives the init the whole of its time to answer again. */
static int await_close(struct exchange *exchange, int cancel_fd, struct error *err)
{
    struct link *link = &exchange->supervisor->link;
    int outcome = 0;
    while (outcome == 0 && !exchange->is_closed && exchange->failure.code == ERROR_NONE) {
        exchange->has_news = false;
        link_acknowledge(link, exchange->channel, 0);
        outcome = supervisor_await(exchange->supervisor, has_news, exchange, cancel_fd, err);
    }
    link_close(link, exchange->channel, 0, NULL);
    return outcome;
}

static int await_success(struct exchange *exchange, int cancel_fd, struct error *err)
{
    if (await_close(exchange, cancel_fd, err) < 0)
        return -1;
    *err = exchange->failure;
    return err->code == ERROR_NONE ? 0 : -1;
}

int baseline_upload(struct supervisor *supervisor, const struct process_plan *files, int cancel_fd, struct error *err)
{
    CLEANUP(job_loader_close) struct job_loader loader = {.plan = files, .host_fd = -1};
    struct exchange exchange = {.operation.take_frame = take_frame, .supervisor = supervisor};
    exchange.channel = supervisor_open_channel(supervisor, FRAME_OPEN_UPLOAD, &exchange.operation);
    for (int more = 1; more > 0 && !exchange.is_closed;) {
        if (supervisor_await(supervisor, wants_data, &exchange, cancel_fd, err) < 0 ||
            (more = job_loader_send_more(&loader, &supervisor->link, exchange.channel, err)) < 0) {
            link_close(&supervisor->link, exchange.channel, 0, NULL);
            return -1;
        }
    }
    link_send(&supervisor->link, (struct frame){FRAME_END, exchange.channel});
    return await_success(&exchange, cancel_fd, err);
}

static void open_channel(struct exchange *exchange, enum baseline_action action, const char *paths)
{
    const struct frame opening = {
        .kind = FRAME_OPEN_BASELINE, .head = &(struct wire_number){action}, .body = paths, .length = strlen(paths)};
    exchange->operation.take_frame = take_frame;
    exchange->channel = supervisor_open_channel_with(exchange->supervisor, opening, &exchange->operation);
}

int baseline_ask(struct supervisor *supervisor, enum baseline_action action, const char *paths, int cancel_fd,
                 struct error *err)
{
    struct exchange exchange = {.supervisor = supervisor};
    open_channel(&exchange, action, paths);
    return await_close(&exchange, cancel_fd, err) < 0 ? -1 : exchange.cause;
}

int baseline_export(struct supervisor *supervisor, const char *path, uint64_t max_bytes, struct spool *tar,
                    int cancel_fd, struct error *err)
{
    struct exchange exchange = {.supervisor = supervisor, .received = tar, .room = max_bytes};
    open_channel(&exchange, BASELINE_EXPORT, path);
    return await_success(&exchange, cancel_fd, err);
}
