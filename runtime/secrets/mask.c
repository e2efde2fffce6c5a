#include "runtime/secrets/mask.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/base/digest.h"

enum {
    /* A shorter encoding would turn up by chance in unrelated output. */
    ENCODED_MIN = 6,
    /* This is enough for a line break and the indent after it. */
    GAP_MAX = 8,
    /*
     * A line break is not skipped within a pattern's first characters, or any line that ends in the first of them would
     * be held back until the next line. An occurrence that is broken there is found by a second pattern, which leaves
     * these characters out.
     */
    UNBROKEN_START = 4,
    /* The longest escape is JSON's, with four hex digits. */
    ESCAPE_MAX = 6,
    NO_MATCH = 0,
    UNDECIDED = -1,
};

enum encoding { ENCODING_EXACT, ENCODING_ESCAPED, ENCODING_BASE64, ENCODING_HEX };

struct mask_pattern {
    enum encoding encoding;
    const char *text;
    size_t length;
};

static bool is_same(enum encoding encoding, enum letter_case letter_case, unsigned char wanted, unsigned char got)
{
    switch (encoding) {
    case ENCODING_ESCAPED:
        return wanted == got || (letter_case == CASE_ANY && tolower(wanted) == tolower(got)) ||
               (wanted == ' ' && got == '+');
    case ENCODING_BASE64:
        return wanted == got || (wanted == '+' && got == '-') || (wanted == '/' && got == '_');
    case ENCODING_HEX:
        return wanted == tolower(got);
    default:
        return wanted == got;
    }
}

static bool is_gap(enum encoding encoding, size_t position, char byte)
{
    if (position < (encoding == ENCODING_HEX && (byte == ' ' || byte == ':') ? 2 : UNBROKEN_START))
        return false;
    bool blank = byte == '\n' || byte == '\r' || byte == ' ';
    return encoding == ENCODING_HEX ? blank || byte == ':' : encoding == ENCODING_BASE64 && blank;
}

static long match_word(const char *word, const char *text, size_t length)
{
    size_t size = strlen(word);
    if (strncasecmp(word, text, MIN(size, length)) != 0)
        return NO_MATCH;
    return length < size ? UNDECIDED : (long)size;
}

static long match_escape(unsigned char wanted, const char *text, size_t length)
{
    static const char digits[] = "0123456789abcdef", plain[] = "\"'\\/\n\r\t", letters[] = "\"'\\/nrt";
    char high = digits[wanted >> 4], low = digits[wanted & 15];
    if (text[0] == '%')
        return match_word((char[]){'%', high, low, 0}, text, length);
    const char *known = strchr(plain, wanted);
    long matched = known ? match_word((char[]){'\\', letters[known - plain], 0}, text, length) : NO_MATCH;
    return matched ? matched : match_word((char[]){'\\', 'u', '0', '0', high, low, 0}, text, length);
}

/*
 * Returns the length of the occurrence at the start of the text, NO_MATCH, or UNDECIDED if the text ends too soon to
 * tell.
 */
static long match(const struct mask_pattern *pattern, enum letter_case letter_case, const char *text, size_t length)
{
    bool escapes = pattern->encoding == ENCODING_ESCAPED || pattern->encoding == ENCODING_BASE64;
    size_t at = 0;
    for (size_t i = 0; i < pattern->length; i++) {
        unsigned char wanted = (unsigned char)pattern->text[i];
        for (size_t gap = 0; gap < GAP_MAX && at < length && is_gap(pattern->encoding, i, text[at]); gap++)
            at++;
        /* A terminal puts a carriage return before each line feed. */
        if (wanted == '\n' && i > 0 && at < length && text[at] == '\r')
            at++;
        if (at == length)
            return UNDECIDED;
        long taken =
            escapes && (text[at] == '%' || text[at] == '\\') ? match_escape(wanted, text + at, length - at) : NO_MATCH;
        if (taken == UNDECIDED)
            return UNDECIDED;
        if (taken == NO_MATCH && !is_same(pattern->encoding, letter_case, wanted, (unsigned char)text[at]))
            return NO_MATCH;
        at += taken ? (size_t)taken : 1;
    }
    return (long)at;
}

static void add_pattern(struct arena *arena, struct mask *mask, enum encoding encoding, const char *text, size_t length)
{
    struct mask_pattern *pattern = ARENA_PUSH(arena, mask->patterns, mask->count);
    *pattern = (struct mask_pattern){.encoding = encoding, .text = arena_copy(arena, text, length), .length = length};
    mask->span = MAX(mask->span, length * (GAP_MAX + ESCAPE_MAX));
    for (int byte = 0; byte < 256; byte++)
        mask->may_start[byte] |= match(pattern, CASE_ANY, (char[]){(char)byte}, 1) != NO_MATCH;
}

static void add_encoded(struct arena *arena, struct mask *mask, enum encoding encoding, const char *text, size_t length)
{
    for (size_t start = 0; start <= UNBROKEN_START && length >= start + ENCODED_MIN; start += UNBROKEN_START)
        add_pattern(arena, mask, encoding, text + start, length - start);
}

void mask_add(struct arena *arena, struct mask *mask, const char *value)
{
    size_t length = strlen(value);
    add_pattern(arena, mask, ENCODING_EXACT, value, length);
    add_pattern(arena, mask, ENCODING_ESCAPED, value, length);

    /* The pattern has only those base64 characters that do not depend on the bytes before or after the value. */
    for (size_t offset = 0; offset < 3; offset++) {
        AUTO_BUFFER struct buffer shifted = {0}, encoded = {0};
        buffer_append(&shifted, "\0\0", offset);
        buffer_add(&shifted, value);
        base64_append(&encoded, shifted.data, shifted.length);
        size_t first = (offset * 8 + 5) / 6, end = shifted.length * 8 / 6;
        if (end > first)
            add_encoded(arena, mask, ENCODING_BASE64, encoded.data + first, end - first);
    }

    AUTO_BUFFER struct buffer hex = {0};
    for (size_t i = 0; i < length; i++)
        buffer_format(&hex, "%02x", (unsigned char)value[i]);
    add_encoded(arena, mask, ENCODING_HEX, hex.data, hex.length);
}

/*
 * Masks what it can, and returns where the undecided bytes begin; those are left as they are. A byte is overwritten
 * only once every occurrence that starts at it has been tried, so occurrences may overlap.
 */
static size_t scan(struct mask_stream *stream, char *bytes, size_t length, bool is_end)
{
    const struct mask *mask = stream->mask;
    for (size_t at = 0; at < length; at++) {
        for (size_t i = 0; mask->may_start[(unsigned char)bytes[at]] && i < mask->count; i++) {
            long matched = match(&mask->patterns[i], stream->letter_case, bytes + at, length - at);
            if (matched == UNDECIDED && !is_end)
                return at;
            if (matched > 0) {
                stream->found += at >= stream->covered;
                stream->covered = MAX(stream->covered, at + (size_t)matched);
            }
        }
        if (at < stream->covered)
            bytes[at] = '*';
    }
    return length;
}

void mask_in_place(const struct mask *mask, char *bytes, size_t length)
{
    scan(&(struct mask_stream){mask}, bytes, length, true);
}

bool mask_file_name(const struct mask *mask, char *name)
{
    struct mask_stream stream = {mask, .letter_case = CASE_EXACT};
    scan(&stream, name, strlen(name), true);
    return stream.found > 0;
}

static void release(struct mask_stream *stream, bool is_end, struct buffer *out)
{
    size_t decided = scan(stream, stream->held.data, stream->held.length, is_end);
    size_t flushed = MIN(stream->flushed, decided);
    if (out && decided > flushed)
        buffer_append(out, stream->held.data + flushed, decided - flushed);
    stream->flushed -= flushed;
    buffer_drop_front(&stream->held, decided);
    stream->covered -= MIN(stream->covered, decided);
}

void mask_stream_add(struct mask_stream *stream, const char *bytes, size_t length, struct buffer *out)
{
    if (stream->mask->count || out)
        buffer_append(stream->mask->count ? &stream->held : out, bytes, length);
    release(stream, false, out);
}

void mask_stream_finish(struct mask_stream *stream, struct buffer *out)
{
    release(stream, true, out);
    buffer_free(&stream->held);
}

void mask_stream_flush(struct mask_stream *stream, struct buffer *out)
{
    struct mask_stream copy = *stream;
    copy.held = (struct buffer){0};
    buffer_append(&copy.held, stream->held.data, stream->held.length);
    mask_stream_finish(&copy, out);
    stream->flushed = stream->held.length;
}
