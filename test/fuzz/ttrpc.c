/* What a shim says over ttrpc. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/local/shim/events.h"
#include "runtime/base/files.h"
#include "test/fuzz/targets.h"

static void read_as_events(const char *bytes, size_t length)
{
    struct shim_events events = SHIM_EVENTS_CLOSED;
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0 && write_all(ends[1], bytes, length) == 0);
    events.connection = ends[0];
    shim_events_serve(&events);
    CHECK(!events.oom_kills || memmem(bytes, length, "/tasks/oom", strlen("/tasks/oom")));
    shim_events_close(&events);
    close(ends[1]);
}

void fuzz_ttrpc(const char *bytes, size_t length)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct buffer in = {(char *)bytes, length};
    struct ttrpc_frame frame;
    struct error err;
    for (long taken; (taken = ttrpc_find(&in, TTRPC_RESPONSE, &frame, &err)) > 0;) {
        CHECK((size_t)taken <= in.length && frame.message.len + TTRPC_HEADER_BYTES == (size_t)taken);
        const Pb__Response *response = message_unpack(&arena, &pb__response__descriptor, frame.message);
        if (response) {
            message_unpack(&arena, &pb__created__descriptor, response->payload);
            message_unpack(&arena, &pb__waited__descriptor, response->payload);
        }
        in = (struct buffer){in.data + taken, in.length - (size_t)taken};
    }
    read_as_events(bytes, length);
}
