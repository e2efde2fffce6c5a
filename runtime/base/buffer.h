/* A growable byte buffer. A zeroed buffer is empty. A buffer that holds anything also has a NUL after its end. */
#pragma once

#include "runtime/base/memory.h"

#define AUTO_BUFFER CLEANUP(buffer_free)

struct buffer {
    char *data;
    size_t length, capacity;
};

/* Returns room for `extra` bytes at the end. Call buffer_commit with the number actually written. */
char *buffer_reserve(struct buffer *buffer, size_t extra) __attribute__((returns_nonnull));
void buffer_commit(struct buffer *buffer, size_t length);
void buffer_append(struct buffer *buffer, const void *bytes, size_t length);
void buffer_add(struct buffer *buffer, const char *text);
void buffer_format(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
void buffer_drop_front(struct buffer *buffer, size_t length);
void buffer_truncate(struct buffer *buffer, size_t length);
/* Returns the contents as a string, which is valid until the buffer next changes. */
const char *buffer_text(const struct buffer *buffer) __attribute__((returns_nonnull));
void buffer_free(struct buffer *buffer);
