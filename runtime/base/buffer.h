/* A growing run of bytes. A zeroed buffer is empty; one that holds anything also has a NUL after its end. */
#pragma once

#include "runtime/base/memory.h"

#define AUTO_BUFFER CLEANUP(buffer_free)

struct buffer {
    char *data;
    size_t length, capacity;
};

/* Returns room for `extra` bytes at the end, to be claimed with buffer_commit. */
char *buffer_reserve(struct buffer *buffer, size_t extra) __attribute__((returns_nonnull));
void buffer_commit(struct buffer *buffer, size_t length);
void buffer_append(struct buffer *buffer, const void *bytes, size_t length);
void buffer_add(struct buffer *buffer, const char *text);
void buffer_format(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
void buffer_drop_front(struct buffer *buffer, size_t length);
void buffer_truncate(struct buffer *buffer, size_t length);
/* Valid until the buffer next changes. */
const char *buffer_text(const struct buffer *buffer) __attribute__((returns_nonnull));
void buffer_free(struct buffer *buffer);
