#include "server/worker/sender.h"

#include <errno.h>
#include <poll.h>
#include <sys/param.h>

#include "runtime/base/clock.h"
#include "runtime/base/text.h"

/* A client must take a piece within this time. */
enum { STALL_MS = 30000, AFTER_DISMISSAL_SECONDS = 5 };

void sender_push(struct sender *sender, bool last)
{
    while (!sender->is_lost && (sender->sent < sender->pending.length || last)) {
        size_t left = sender->pending.length - sender->sent, length = MIN(left, (size_t)PIECE_BYTES_MAX);
        sender->next.last = last && length == left;
        if (piece_send(sender->socket, sender->next, buffer_text(&sender->pending) + sender->sent, length, -1) < 0) {
            sender->next.last = false;
            if (!(sender->is_lost = errno != EAGAIN))
                return;
        }
        sender->next.status = 0;
        sender->sent += length;
        last &= !sender->next.last;
    }
    buffer_truncate(&sender->pending, sender->sent = 0);
}

void sender_flush(struct sender *sender, bool last, int cancel_fd)
{
    for (sender_push(sender, last); !sender->is_lost && (sender->pending.length || (last && !sender->next.last));
         sender_push(sender, last)) {
        struct pollfd watched[] = {{sender->socket, POLLOUT, 0},
                                   {cancel_fd, POLLIN, 0},
                                   {sender->last_moment ? -1 : sender->control, POLLRDHUP, 0}};
        int patience = sender->last_moment ? clock_ms_until(sender->last_moment) : STALL_MS;
        sender->is_lost = poll(watched, COUNT_OF(watched), patience) == 0 || watched[1].revents;
        if (watched[2].revents)
            sender->last_moment = clock_now() + AFTER_DISMISSAL_SECONDS * SECOND;
    }
}

static bool add_output_event(struct event_stream *events, int stream, bool at_end)
{
    const struct spool *kept = &events->result->streams[stream].kept;
    struct bytes rest = spool_part(kept, events->offsets[stream], spool_length(kept) - events->offsets[stream]);
    struct bytes piece = bytes_take_text(&rest, !at_end);
    const char *bytes = piece.data;
    size_t length = piece.length;
    if (length == 0)
        return false;
    struct json json = json_to_buffer(&events->sender.pending, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "event", "output");
    json_string(&json, "stream", stream ? "stderr" : "stdout");
    json_bytes(&json, "text", bytes, length);
    if (!utf8_is_valid(bytes, length))
        json_base64(&json, "base64", bytes, length);
    json_object_end(&json);
    json_finish(&json);
    buffer_add(&events->sender.pending, "\n");
    events->offsets[stream] += length;
    return true;
}

static bool add_events(struct event_stream *events, bool at_end)
{
    bool added = add_output_event(events, 0, at_end);
    return add_output_event(events, 1, at_end) || added;
}

/* The result holds all the output anyway, so a slow client only falls behind, and never slows the job. */
static bool catch_up(void *context)
{
    struct event_stream *events = context;
    struct sender *sender = &events->sender;
    if (!events->has_begun) {
        sender->next = (struct piece){HTTP_OK, CONTENT_NDJSON, .length = LENGTH_UNKNOWN};
        append_started_event(&sender->pending, events->result->id);
        events->has_begun = true;
    }
    do
        sender_push(sender, false);
    while (!sender->is_lost && sender->pending.length == 0 && add_events(events, false));
    return sender->pending.length > 0;
}

struct output_watcher event_stream_watcher(struct event_stream *events)
{
    return (struct output_watcher){catch_up, events, events->sender.socket};
}

void event_stream_add_rest(struct event_stream *events)
{
    while (add_events(events, true))
        continue;
}

void event_stream_finish(struct event_stream *events)
{
    while (!events->sender.is_lost && add_events(events, true))
        sender_flush(&events->sender, false, -1);
}
