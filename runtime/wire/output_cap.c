#include "runtime/wire/output_cap.h"

#include "runtime/base/text.h"

enum { HELD_MAX = 3 };

/* With the first byte past the limit in hand, drops the character that it continues, if there is one. */
static void release_whole_characters(struct output_cap *cap, char next, struct buffer *kept)
{
    cap->held[cap->held_count] = next;
    size_t whole = 0;
    while (whole < cap->held_count) {
        int32_t character;
        size_t size = utf8_next(cap->held + whole, cap->held_count + 1 - whole, &character);
        if (whole + size > cap->held_count)
            break;
        whole += size;
    }
    cap->held_count = whole;
    output_cap_finish(cap, kept);
}

void output_cap_add(struct output_cap *cap, const char *bytes, size_t length, struct buffer *kept)
{
    uint64_t offset = cap->total, certain = cap->limit > HELD_MAX ? cap->limit - HELD_MAX : 0;
    cap->total += length;
    size_t at = 0;
    if (offset < certain) {
        at = certain - offset < length ? certain - offset : length;
        buffer_append(kept, bytes, at);
    }
    while (at < length && offset + at < cap->limit)
        cap->held[cap->held_count++] = bytes[at++];
    if (at < length && offset + at == cap->limit)
        release_whole_characters(cap, bytes[at], kept);
}

void output_cap_finish(struct output_cap *cap, struct buffer *kept)
{
    buffer_append(kept, cap->held, cap->held_count);
    cap->held_count = 0;
}

bool output_cap_is_cut(const struct output_cap *cap)
{
    return cap->total > cap->limit;
}
