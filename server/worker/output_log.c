#include "server/worker/output_log.h"

#include <stdlib.h>

#include "runtime/base/text.h"

enum { CONTINUATION_BYTES_MAX = 3 };

static int stream_at(const struct output_log *log, uint64_t offset)
{
    size_t place = offset % OUTPUT_LOG_BYTES;
    return log->is_stderr[place / 8] >> place % 8 & 1;
}

void output_log_add(struct output_log *log, int stream, const char *bytes, size_t length)
{
    if (length && !log->bytes) {
        log->bytes = xcalloc(OUTPUT_LOG_BYTES, 1);
        log->is_stderr = xcalloc(OUTPUT_LOG_BYTES / 8, 1);
    }
    char *ring = log->bytes;
    uint8_t *marks = log->is_stderr;
    for (size_t i = 0, place = log->end % OUTPUT_LOG_BYTES; i < length; i++, place = (place + 1) % OUTPUT_LOG_BYTES) {
        ring[place] = bytes[i];
        marks[place / 8] = (uint8_t)((marks[place / 8] & ~(1U << place % 8)) | (unsigned)stream << place % 8);
    }
    log->end += length;
    if (log->end - log->start <= OUTPUT_LOG_BYTES)
        return;
    log->start = log->end - OUTPUT_LOG_BYTES;
    for (int i = 0; i < CONTINUATION_BYTES_MAX && (ring[log->start % OUTPUT_LOG_BYTES] & 0xC0) == 0x80; i++)
        log->start++;
}

int output_log_read(const struct output_log *log, uint64_t offset, size_t max, struct buffer *out)
{
    int stream = stream_at(log, offset);
    char *piece = buffer_reserve(out, max);
    size_t length = 0;
    for (; length < max && offset + length < log->end && stream_at(log, offset + length) == stream; length++)
        piece[length] = log->bytes[(offset + length) % OUTPUT_LOG_BYTES];
    buffer_commit(out, length == max && offset + length < log->end ? utf8_whole_characters(piece, length) : length);
    return stream;
}

void output_log_free(struct output_log *log)
{
    free(log->bytes);
    free(log->is_stderr);
    *log = (struct output_log){0};
}
