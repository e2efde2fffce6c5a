#include "backends/local/shim/events.h"

#include <string.h>
#include <sys/socket.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/sockets.h"

int shim_events_listen(struct shim_events *events, const char *path, struct error *err)
{
    events->listener = unix_bind(path, SOCK_STREAM | SOCK_NONBLOCK);
    if (events->listener < 0 || listen(events->listener, 4) < 0)
        return fail_errno(err, "cannot listen for the shim's events at %s", path);
    return 0;
}

static int answer(struct shim_events *events, const struct ttrpc_frame *frame)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer out = {0};
    const Pb__Request *request = message_unpack(&arena, &pb__request__descriptor, frame->message);
    const Pb__Forward *event = request ? message_unpack(&arena, &pb__forward__descriptor, request->payload) : NULL;
    if (!event || !event->envelope || strcmp(request->method, "Forward") != 0)
        return -1;
    events->oom_kills += strcmp(event->envelope->topic, "/tasks/oom") == 0;
    Pb__Response response = PB__RESPONSE__INIT;
    ttrpc_append(&out, TTRPC_RESPONSE, frame->stream, &response.base);
    return ttrpc_send(events->connection, &out, clock_now());
}

static bool serve_connection(struct shim_events *events)
{
    struct ttrpc_frame frame;
    struct error ignored;
    bool open = ttrpc_receive(events->connection, &events->in);
    for (long taken; (taken = ttrpc_find(&events->in, TTRPC_REQUEST, &frame, &ignored)) != 0;) {
        if (taken < 0 || answer(events, &frame) < 0)
            return false;
        buffer_drop_front(&events->in, (size_t)taken);
    }
    return open;
}

static void replace_connection(struct shim_events *events, int connection)
{
    close_fd(&events->connection);
    buffer_truncate(&events->in, 0);
    events->connection = connection;
}

void shim_events_serve(struct shim_events *events)
{
    if (events->connection >= 0 && !serve_connection(events))
        replace_connection(events, -1);
    int connection = accept4(events->listener, NULL, NULL, SOCK_CLOEXEC);
    if (connection >= 0)
        replace_connection(events, connection);
}

void shim_events_close(struct shim_events *events)
{
    close_fd(&events->listener);
    close_fd(&events->connection);
    buffer_free(&events->in);
}
