/* What comes out of a sandbox: the init's frames, the tunnel inside them, and a shim's ttrpc. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/local/shim/events.h"
#include "runtime/base/files.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/result/result_writer.h"
#include "runtime/sandbox/collector.h"
#include "runtime/wire/tunnel.h"
#include "test/fuzz/targets.h"

#define SECRET "hunter2hunter2"

enum { DISK_BYTES = 4096, PEERS_MAX = 16 };

static void check_collected(const struct result *result)
{
    AUTO_BUFFER struct buffer text = {0};
    uint64_t total = 0;
    for (size_t i = 0; i < result->file_count; i++) {
        const struct output_file *file = &result->files[i];
        total += file->size;
        CHECK(!path_workspace_fault(file->path) && !strstr(file->path, SECRET));
        CHECK(!memmem(buffer_text(&result->contents.tail) + file->contents.offset, file->size, SECRET, strlen(SECRET)));
    }
    struct json json = json_to_buffer(&text, JSON_COMPACT);
    result_write(&json, result);
    json_finish(&json);
    CHECK(total <= DISK_BYTES && utf8_is_valid(text.data, text.length));
}

void fuzz_frames(const char *bytes, size_t length)
{
    const struct request request = {.collect = names_of(KEYS("*.txt", "out/**", "[a-c]?/*"))};
    const struct plan plan = {.process.collect = request.collect, .sandbox.limits.value[LIMIT_DISK] = DISK_BYTES};
    const struct file_destination destination = {.dir = -1, .in_result = true};
    CLEANUP(result_free) struct result result = {0};
    AUTO_BUFFER struct buffer asked = {0};
    struct frame_reader reader = {buffer_of(bytes, length)};
    struct collector collector;
    struct mask mask = {0};
    struct frame frame;
    struct error err;
    result_begin(&result);
    mask_add(&result.arena, &mask, SECRET);
    collector_begin(&collector, &plan, &destination, &mask, &result, &asked);
    for (int outcome = 0; frame_next(&reader, &frame) == 1;) {
        CHECK(reader.taken <= length && frame.payload + frame.length == reader.bytes.data + reader.taken);
        frame_text(&result.arena, &frame);
        if (frame.kind == FRAME_HELLO) {
            struct wire_hello hello;
            frame_head(&frame, &hello, sizeof(hello));
            CHECK(kernel_is_same(&hello.kernel, &hello.kernel));
        } else if (outcome == 0) {
            outcome = collector_take(&collector, &frame);
        }
    }
    CHECK(collector_end(&collector, &err) == 0);
    check_collected(&result);
    buffer_free(&reader.bytes);
}

/* The port says what the connection's other end does. */
static int open_connection(struct tunnel *tunnel, const struct tunnel_header *header, const char *payload)
{
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    CHECK(write_all(ends[1], payload, header->length) == 0);
    if (header->port & 1)
        shutdown(ends[1], SHUT_WR);
    if (header->port & 2)
        close_fd(&ends[1]);
    tunnel_attach(tunnel, header->id, ends[0]);
    return ends[1];
}

void fuzz_tunnel(const char *bytes, size_t length)
{
    struct tunnel tunnel;
    struct tunnel_header header;
    const char *payload;
    int peers[PEERS_MAX];
    size_t peer_count = 0;
    CHECK(tunnel_begin(&tunnel) == 0);
    for (size_t at = 0, piece; at < length; at += piece) {
        piece = length - at < 23 ? length - at : 23;
        buffer_append(&tunnel.in, bytes + at, piece);
        int outcome;
        while ((outcome = tunnel_next(&tunnel, &header, &payload)) == 1) {
            CHECK(payload + header.length <= tunnel.in.data + tunnel.in.length);
            if (header.kind == TUNNEL_OPEN && peer_count < PEERS_MAX)
                peers[peer_count++] = open_connection(&tunnel, &header, payload);
        }
        if (outcome < 0)
            break;
        tunnel_pump(&tunnel);
    }
    CHECK(tunnel.count <= peer_count);
    tunnel_reset_all(&tunnel);
    CHECK(!tunnel_has_unread(&tunnel) && !tunnel_has_unwritten(&tunnel));
    while (peer_count)
        close_fd(&peers[--peer_count]);
    close(tunnel.events);
    free_pointer(&tunnel.streams);
    buffer_free(&tunnel.in);
    buffer_free(&tunnel.out);
}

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
