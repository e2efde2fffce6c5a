/*
 * The latest output of a detached process: both streams in the order in which they came, in a ring of fixed size. An
 * offset counts the bytes of both since the process started.
 */
#pragma once

#include <stdint.h>

#include "runtime/base/buffer.h"

enum { OUTPUT_LOG_BYTES = 1 << 20 };

/* A zeroed one is empty. */
struct output_log {
    uint64_t start, end; /* the offsets of what it still has */
    char *bytes;
    uint8_t *is_stderr; /* one bit for each byte */
};

/* It drops the oldest bytes to make room, and with them the rest of a character that they began. */
void output_log_add(struct output_log *log, int stream, const char *bytes, size_t length);
/*
 * Appends up to `max` bytes from the offset, which must be one that it has, as far as they are of one stream. It does
 * not stop inside a character because of `max`. Returns the stream.
 */
int output_log_read(const struct output_log *log, uint64_t offset, size_t max, struct buffer *out);
void output_log_free(struct output_log *log);
