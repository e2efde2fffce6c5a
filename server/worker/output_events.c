#include "server/worker/output_events.h"

#include <poll.h>
#include <sys/param.h>

#include "server/protocol/events.h"

/*
 * Linux calls a Unix socket writable only while its buffer is at most a quarter full, but takes a message until it is
 * full. So asking before each event leaves room for the result, however far behind the client is.
 */
bool has_room_for_output(int socket)
{
    return poll(&(struct pollfd){.fd = socket, .events = POLLOUT}, 1, 0) > 0;
}

static uint64_t unsent_bytes(const struct output_events *events, int stream)
{
    return events->is_lost ? 0 : spool_length(&events->result->streams[stream].kept) - events->sent[stream];
}

static void send_output(struct output_events *events, int stream)
{
    struct bytes part = spool_part(&events->result->streams[stream].kept, events->sent[stream],
                                   MIN(unsent_bytes(events, stream), OUTPUT_EVENT_MAX));
    const struct outgoing_event event = {.kind = stream ? EVENT_STDERR : EVENT_STDOUT, .payload = bytes_take(&part)};
    events->is_lost = event_send(events->socket, &event) < 0;
    events->sent[stream] += event.payload.length;
}

void output_events_start(struct output_events *events)
{
    const struct outgoing_event started = {.kind = EVENT_STARTED, .run_id = events->result->id};
    events->is_lost = event_send(events->socket, &started) < 0;
    events->has_started = true;
}

/* Returns whether there is more to send once the socket is writable. */
static bool catch_up(void *context)
{
    struct output_events *events = context;
    if (!events->has_started)
        output_events_start(events);
    while (unsent_bytes(events, 0) || unsent_bytes(events, 1)) {
        for (int stream = 0; stream < 2; stream++) {
            if (unsent_bytes(events, stream) == 0)
                continue;
            if (!has_room_for_output(events->socket))
                return true;
            send_output(events, stream);
        }
    }
    return false;
}

struct output_watcher output_events_watcher(struct output_events *events)
{
    return (struct output_watcher){.catch_up = catch_up, .context = events, .fd = events->socket};
}
