/*
 * Masks secrets in a stream of bytes. Each byte of an occurrence becomes `*`, so sizes and offsets do not change.
 * Besides the value itself, the mask finds its percent and JSON escapes, its base64 at each alignment, and its hex.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/buffer.h"

/* A zeroed mask hides nothing. */
struct mask {
    struct mask_pattern *patterns;
    size_t count;
    size_t span; /* no occurrence is longer */
    bool may_start[256];
};

/*
 * Output is masked in any letter case, since programs change the case of what they print, such as host names. A file
 * with a secret is withheld altogether, which costs the user more, so in files only the exact case counts.
 */
enum letter_case { CASE_ANY, CASE_EXACT };

void mask_add(struct arena *arena, struct mask *mask, const char *value);
/* Masks a complete text, such as a name. */
void mask_in_place(const struct mask *mask, char *bytes, size_t length);
/* Like mask_in_place, but only in the secret's exact case. Returns whether the name was changed. */
bool mask_file_name(const struct mask *mask, char *name);

/*
 * To begin, zero the structure and set `mask`. Bytes are held back only while they could be the start of an occurrence.
 */
struct mask_stream {
    const struct mask *mask;
    struct buffer held;
    size_t covered; /* how many of the held bytes are already known to be hidden */
    size_t flushed; /* how many of them have been passed on already */
    enum letter_case letter_case;
    uint64_t found; /* occurrences so far; those that overlap count as one */
};

/*
 * Both append the bytes that need no longer be held back to `out`, unless that is NULL. mask_stream_finish also frees
 * the stream's buffer.
 */
void mask_stream_add(struct mask_stream *stream, const char *bytes, size_t length, struct buffer *out);
void mask_stream_finish(struct mask_stream *stream, struct buffer *out);
/*
 * Passes on what is held back, for a reader that cannot wait. If those bytes turn out to begin an occurrence, the rest
 * of it is still masked.
 */
void mask_stream_flush(struct mask_stream *stream, struct buffer *out);
