/*
 * ttrpc, the protocol of containerd's shims: a 10-byte header (big-endian length and stream id, type, flags), then a
 * protobuf message. A shim may be under its guest's control, so every frame is bounded and checked.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "backends/local/shim/messages.pb-c.h"
#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

enum { TTRPC_HEADER_BYTES = 10, TTRPC_MESSAGE_MAX = 4 << 20 };
enum ttrpc_type { TTRPC_REQUEST = 1, TTRPC_RESPONSE = 2 };

struct ttrpc_frame {
    uint32_t stream;
    ProtobufCBinaryData message; /* points into the bytes that it was found in */
};

void ttrpc_append(struct buffer *out, enum ttrpc_type type, uint32_t stream, const ProtobufCMessage *message);
/* Returns the length of the first frame, 0 if it is incomplete, or -1 if it is too long or of another type. */
long ttrpc_find(const struct buffer *in, enum ttrpc_type type, struct ttrpc_frame *frame, struct error *err);

/* These two allocate their results in the arena. */
ProtobufCBinaryData message_pack(struct arena *arena, const ProtobufCMessage *message);
/* NULL if the bytes are not such a message. */
void *message_unpack(struct arena *arena, const ProtobufCMessageDescriptor *kind, ProtobufCBinaryData bytes);

/* Reads once into `in`. Returns false once the other side has closed or failed. */
bool ttrpc_receive(int fd, struct buffer *in);
/* Sends all of it by the deadline, or sets errno. */
int ttrpc_send(int fd, const struct buffer *out, int64_t deadline);
