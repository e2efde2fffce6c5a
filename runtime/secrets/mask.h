/*
 * Hiding secrets in a stream of bytes. Each byte of an occurrence becomes `*`, so sizes and offsets stay true. Besides
 * the value itself it finds its percent and JSON escapes, its base64 at each alignment, and its hex.
 */
#pragma once

#include <stdbool.h>

#include "runtime/base/buffer.h"

/* A zeroed mask hides nothing. */
struct mask {
    struct mask_pattern *patterns;
    size_t count;
    size_t span; /* no occurrence is longer */
    bool may_start[256];
};

void mask_add(struct arena *arena, struct mask *mask, const char *value);
/* For a whole text, such as a name. */
void mask_in_place(const struct mask *mask, char *bytes, size_t length);

/* Zero it and set `mask`. Bytes are held back only while they could be the start of an occurrence. */
struct mask_stream {
    const struct mask *mask;
    struct buffer held;
    size_t covered; /* how many of the held bytes are already known to be hidden */
};

/* Both append to `out` what is now decided. Finishing frees what the stream holds, and readies it for another. */
void mask_stream_add(struct mask_stream *stream, const char *bytes, size_t length, struct buffer *out);
void mask_stream_finish(struct mask_stream *stream, struct buffer *out);
