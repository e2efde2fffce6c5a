#include "runtime/base/text.h"

#include <stdio.h>
#include <string.h>

bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

size_t utf8_next(const char *bytes, size_t length, int32_t *character)
{
    unsigned char lead = (unsigned char)bytes[0];
    *character = lead < 0x80 ? lead : -1;
    if (lead < 0xC2 || lead > 0xF4)
        return 1;

    size_t size = 2 + (lead >= 0xE0) + (lead >= 0xF0);
    /* The second byte's range is what rules out overlong forms, surrogates and values past U+10FFFF. */
    unsigned char low = 0x80, high = 0xBF;
    if (lead == 0xE0)
        low = 0xA0;
    else if (lead == 0xF0)
        low = 0x90;
    else if (lead == 0xED)
        high = 0x9F;
    else if (lead == 0xF4)
        high = 0x8F;
    int32_t value = lead & (0x7F >> size);
    for (size_t i = 1; i < size; i++) {
        if (i >= length || (unsigned char)bytes[i] < low || (unsigned char)bytes[i] > high)
            return i;
        value = value << 6 | (bytes[i] & 0x3F);
        low = 0x80;
        high = 0xBF;
    }
    *character = value;
    return size;
}

size_t utf8_valid_prefix(const char *bytes, size_t length)
{
    size_t at = 0;
    while (at < length) {
        int32_t character = 0;
        size_t size = bytes[at] & 0x80 ? utf8_next(bytes + at, length - at, &character) : 1;
        if (character < 0)
            break;
        at += size;
    }
    return at;
}

bool utf8_is_valid(const char *bytes, size_t length)
{
    return utf8_valid_prefix(bytes, length) == length;
}

size_t utf8_whole_characters(const char *bytes, size_t length)
{
    for (size_t back = 1; back <= length && back <= 3; back++) {
        unsigned char byte = (unsigned char)bytes[length - back];
        size_t needed = 1 + (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
        if ((byte & 0xC0) != 0x80)
            return needed > back ? length - back : length;
    }
    return length;
}

void utf8_repair(struct buffer *out, const char *bytes, size_t length)
{
    size_t at = 0;
    while (at < length) {
        size_t good = utf8_valid_prefix(bytes + at, length - at);
        buffer_append(out, bytes + at, good);
        at += good;
        if (at < length) {
            int32_t character;
            at += utf8_next(bytes + at, length - at, &character);
            buffer_add(out, "\xEF\xBF\xBD");
        }
    }
}

unsigned text_line_at(const char *text, size_t offset)
{
    unsigned line = 1;
    for (const char *at = text; offset && (at = memchr(at, '\n', offset - (size_t)(at - text))); at++)
        line++;
    return line;
}

static bool affects_display(int32_t character)
{
    bool control = character < 0x20 || (character >= 0x7F && character <= 0x9F);
    bool direction = (character >= 0x2028 && character <= 0x202E) || (character >= 0x2066 && character <= 0x2069);
    return control || direction;
}

void text_make_printable(char *out, size_t size, const char *text)
{
    size_t length = strlen(text), used = 0;
    for (size_t at = 0; at < length;) {
        int32_t character;
        size_t taken = utf8_next(text + at, length - at, &character);
        char piece[16];
        if (character == '\n')
            snprintf(piece, sizeof(piece), "\\n");
        else if (character > 0xFF && affects_display(character))
            snprintf(piece, sizeof(piece), "\\u%04x", (unsigned)character);
        else if (affects_display(character))
            snprintf(piece, sizeof(piece), "\\x%02x", character < 0 ? (unsigned char)text[at] : (unsigned)character);
        else
            snprintf(piece, sizeof(piece), "%.*s", (int)taken, text + at);

        size_t piece_length = strlen(piece);
        if (used + piece_length >= size)
            break;
        memcpy(out + used, piece, piece_length);
        used += piece_length;
        at += character < 0 ? 1 : taken;
    }
    out[used] = '\0';
}

const char *text_printable(char *out, size_t size, const char *text)
{
    text_make_printable(out, size, text);
    return out;
}
