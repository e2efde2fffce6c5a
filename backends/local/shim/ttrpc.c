#include "backends/local/shim/ttrpc.h"

#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "runtime/base/clock.h"

enum { READ_BYTES = 16384 };

void ttrpc_append(struct buffer *out, enum ttrpc_type type, uint32_t stream, const ProtobufCMessage *message)
{
    size_t length = protobuf_c_message_get_packed_size(message);
    const uint32_t numbers[] = {htobe32((uint32_t)length), htobe32(stream)};
    buffer_append(out, numbers, sizeof(numbers));
    buffer_append(out, (const uint8_t[]){type, 0}, 2);
    buffer_commit(out, protobuf_c_message_pack(message, (uint8_t *)buffer_reserve(out, length)));
}

long ttrpc_find(const struct buffer *in, enum ttrpc_type type, struct ttrpc_frame *frame, struct error *err)
{
    uint32_t numbers[2];
    if (in->length < TTRPC_HEADER_BYTES)
        return 0;
    memcpy(numbers, in->data, sizeof(numbers));
    size_t length = be32toh(numbers[0]);
    if (length > TTRPC_MESSAGE_MAX)
        return fail(err, ERROR_SANDBOX_FAILED, "the shim sent a frame of %zu bytes, more than ttrpc's 4 MiB", length);
    if ((uint8_t)in->data[sizeof(numbers)] != type)
        return fail(err, ERROR_SANDBOX_FAILED, "the shim sent a malformed frame, of type %d",
                    (uint8_t)in->data[sizeof(numbers)]);
    if (in->length < TTRPC_HEADER_BYTES + length)
        return 0;
    *frame = (struct ttrpc_frame){be32toh(numbers[1]), {length, (uint8_t *)in->data + TTRPC_HEADER_BYTES}};
    return (long)(TTRPC_HEADER_BYTES + length);
}

ProtobufCBinaryData message_pack(struct arena *arena, const ProtobufCMessage *message)
{
    uint8_t *bytes = arena_alloc(arena, protobuf_c_message_get_packed_size(message) + 1, 1);
    return (ProtobufCBinaryData){protobuf_c_message_pack(message, bytes), bytes};
}

static void *allocate(void *arena, size_t size)
{
    return arena_alloc(arena, size + 1, 1);
}

static void leave_to_arena(void *arena, void *memory)
{
    (void)arena, (void)memory;
}

void *message_unpack(struct arena *arena, const ProtobufCMessageDescriptor *kind, ProtobufCBinaryData bytes)
{
    return protobuf_c_message_unpack(kind, &(ProtobufCAllocator){allocate, leave_to_arena, arena}, bytes.len,
                                     bytes.data);
}

bool ttrpc_receive(int fd, struct buffer *in)
{
    ssize_t got = recv(fd, buffer_reserve(in, READ_BYTES), READ_BYTES, MSG_DONTWAIT);
    buffer_commit(in, got > 0 ? (size_t)got : 0);
    return got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
}

int ttrpc_send(int fd, const struct buffer *out, int64_t deadline)
{
    for (size_t sent = 0; sent < out->length;) {
        ssize_t taken = send(fd, out->data + sent, out->length - sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (taken < 0 && errno != EAGAIN && errno != EINTR)
            return -1;
        if (taken > 0) {
            sent += (size_t)taken;
        } else if (poll(&(struct pollfd){fd, POLLOUT, 0}, 1, clock_ms_until(deadline)) == 0) {
            errno = ETIMEDOUT;
            return -1;
        }
    }
    return 0;
}
