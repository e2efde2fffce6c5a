/* ttrpc framing, and the events service. */
#include <sys/socket.h>
#include <unistd.h>

#include "backends/local/shim/events.h"
#include "runtime/base/digest.h"
#include "runtime/base/files.h"
#include "runtime/base/sockets.h"
#include "test/expect.h"

static void append_event(struct buffer *out, uint32_t stream, const char *topic)
{
    CLEANUP(arena_free) struct arena arena = {0};
    Pb__Envelope envelope = PB__ENVELOPE__INIT;
    Pb__Forward forward = PB__FORWARD__INIT;
    Pb__Request request = PB__REQUEST__INIT;
    envelope.topic = (char *)topic;
    forward.envelope = &envelope;
    request.method = "Forward";
    request.payload = message_pack(&arena, &forward.base);
    ttrpc_append(out, TTRPC_REQUEST, stream, &request.base);
}

Test(ttrpc, a_frame_is_found_only_once_it_is_whole)
{
    AUTO_BUFFER struct buffer bytes = {0};
    struct ttrpc_frame frame;
    struct error err;
    append_event(&bytes, 0x01020305, "/tasks/exit");
    cr_assert_arr_eq(bytes.data + 4, "\x01\x02\x03\x05\x01\x00", 6);
    for (size_t length = 0; length < bytes.length; length++)
        cr_assert_eq(ttrpc_find(&(struct buffer){bytes.data, length}, TTRPC_REQUEST, &frame, &err), 0);
    cr_assert_eq(ttrpc_find(&bytes, TTRPC_REQUEST, &frame, &err), (long)bytes.length);
    cr_assert_eq(frame.stream, 0x01020305);
    cr_assert_eq(ttrpc_find(&bytes, TTRPC_RESPONSE, &frame, &err), -1);
}

Test(ttrpc, oom_events_are_counted_and_all_are_answered)
{
    struct shim_events events = SHIM_EVENTS_CLOSED;
    AUTO_BUFFER struct buffer out = {0};
    struct error err;
    char name[RANDOM_ID_LENGTH + 2] = "@", replies[64];
    random_id(name + 1);
    cr_assert_eq(shim_events_listen(&events, name, &err), 0);
    AUTO_CLOSE int shim = unix_connect(name, SOCK_STREAM);
    append_event(&out, 1, "/tasks/start");
    append_event(&out, 3, "/tasks/oom");
    buffer_add(&out, "not a frame at all");
    cr_assert_eq(write_all(shim, out.data, out.length), 0);
    shim_events_serve(&events);
    shim_events_serve(&events);
    cr_assert_eq(events.oom_kills, 1);
    cr_assert_eq(read(shim, replies, sizeof(replies)), 2 * (long)TTRPC_HEADER_BYTES);
    cr_assert_eq(events.connection, -1);
    shim_events_close(&events);
}
