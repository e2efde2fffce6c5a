/* The ring that keeps a detached process's latest output. */
#include "server/worker/output_log.h"

#include "runtime/base/text.h"
#include "test/unit/support.h"

SUITE(output_log);

Test(output_log, it_keeps_the_latest_bytes_with_their_streams_and_in_whole_characters)
{
    CLEANUP(output_log_free) struct output_log log = {0};
    AUTO_BUFFER struct buffer all = {0}, streams = {0}, piece = {0};
    while (all.length < 2 * (size_t)OUTPUT_LOG_BYTES + 12345) {
        const char *character = PICK("a", "\xC3\xA9", "\xE2\x82\xAC", "\xF0\x9F\x98\x80");
        int stream = (int)random_below(2);
        size_t from = all.length;
        for (unsigned count = 1 + random_below(3000); count; count--)
            buffer_add(&all, character);
        memset(buffer_reserve(&streams, all.length - from), stream, all.length - from);
        buffer_commit(&streams, all.length - from);
        output_log_add(&log, stream, all.data + from, all.length - from);
        cr_assert(log.end == all.length && log.end - log.start <= OUTPUT_LOG_BYTES);
        cr_assert(log.start == 0 || log.end - log.start > OUTPUT_LOG_BYTES - 4);
    }
    for (uint64_t at = log.start; at < log.end; at += piece.length) {
        buffer_truncate(&piece, 0);
        int stream = output_log_read(&log, at, 1000, &piece);
        cr_assert(piece.length && utf8_is_valid(piece.data, piece.length));
        cr_assert(memcmp(piece.data, all.data + at, piece.length) == 0 &&
                  !memchr(streams.data + at, !stream, piece.length));
    }
}
