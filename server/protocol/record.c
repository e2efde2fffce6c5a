#include "server/protocol/record.h"

#include <string.h>

enum { RECORD_BYTES_MAX = 16 << 20 };

size_t record_begin(struct buffer *out)
{
    record_add_number(out, 0);
    return out->length;
}

void record_add_number(struct buffer *out, uint64_t number)
{
    buffer_append(out, &number, sizeof(number));
}

void record_add_text(struct buffer *out, const char *text)
{
    record_add_number(out, text ? strlen(text) + 1 : 0);
    if (text)
        buffer_add(out, text);
}

void record_add_names(struct buffer *out, const struct names *names)
{
    record_add_number(out, names->count);
    for (size_t i = 0; i < names->count; i++)
        record_add_text(out, names->items[i]);
}

void record_add_limits(struct buffer *out, const struct limits *limits)
{
    record_add_number(out, LIMIT_COUNT);
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++)
        record_add_number(out, limits->value[key]);
}

void record_end(struct buffer *out, size_t start)
{
    uint64_t length = out->length - start;
    memcpy(out->data + start - sizeof(length), &length, sizeof(length));
}

/* `*rest` must have that many bytes. */
static void take_bytes(struct bytes *rest, void *out, size_t length)
{
    struct bytes wanted = *rest;
    size_t left = rest->length - length;
    for (wanted.length = length; wanted.length;) {
        struct bytes piece = bytes_take(&wanted);
        out = mempcpy(out, piece.data, piece.length);
    }
    *rest = wanted;
    rest->length = left;
}

struct record_reader record_open(struct arena *arena, struct bytes *rest)
{
    struct record_reader reader = {.arena = arena, .is_malformed = true};
    uint64_t length = 0;
    if (rest->length < sizeof(length))
        return reader;
    take_bytes(rest, &length, sizeof(length));
    if (length > rest->length || length > RECORD_BYTES_MAX)
        return reader;
    char *fields = arena_alloc(arena, length + 1, 1);
    take_bytes(rest, fields, length);
    return (struct record_reader){.arena = arena, .fields = {.data = fields, .length = length}};
}

uint64_t record_number_up_to(struct record_reader *reader, uint64_t max)
{
    uint64_t number = 0;
    reader->is_malformed |= reader->fields.length < sizeof(number);
    if (!reader->is_malformed)
        take_bytes(&reader->fields, &number, sizeof(number));
    reader->is_malformed |= number > max;
    return reader->is_malformed ? 0 : number;
}

uint64_t record_number(struct record_reader *reader)
{
    return record_number_up_to(reader, UINT64_MAX);
}

size_t record_count(struct record_reader *reader)
{
    return record_number_up_to(reader, reader->fields.length / sizeof(uint64_t));
}

const char *record_optional_text(struct record_reader *reader)
{
    uint64_t size = record_number(reader);
    if (size == 0)
        return NULL;
    if (size - 1 > reader->fields.length) {
        reader->is_malformed = true;
        return NULL;
    }
    char *text = arena_alloc(reader->arena, size, 1);
    take_bytes(&reader->fields, text, size - 1);
    return text;
}

const char *record_text(struct record_reader *reader)
{
    const char *text = record_optional_text(reader);
    reader->is_malformed |= !text;
    return text ? text : "";
}

void record_copy_text(struct record_reader *reader, char *out, size_t size)
{
    const char *text = record_text(reader);
    reader->is_malformed |= strlen(text) >= size;
    snprintf(out, size, "%s", text);
}

struct names record_names(struct record_reader *reader)
{
    struct names names = {0};
    for (size_t left = record_count(reader); left; left--)
        names_add(reader->arena, &names, record_text(reader));
    return names;
}

struct limits record_limits(struct record_reader *reader)
{
    struct limits limits = {0};
    size_t count = record_number_up_to(reader, LIMIT_COUNT);
    for (size_t key = 0; key < count; key++)
        limits.value[key] = record_number(reader);
    return limits;
}

bool record_was_sound(const struct record_reader *reader)
{
    return !reader->is_malformed && reader->fields.length == 0;
}
