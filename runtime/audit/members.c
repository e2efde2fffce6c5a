#include "runtime/audit/members.h"

#include <string.h>

#include "runtime/base/json.h"

static const char *skip_spaces(const char *at, const char *end)
{
    while (at < end && *at == ' ')
        at++;
    return at;
}

/* These two return NULL if the text ends first. */
static const char *skip_string(const char *opening, const char *end)
{
    for (const char *quote = opening; (quote = memchr(quote + 1, '"', (size_t)(end - quote - 1)));) {
        const char *backslashes = quote;
        while (backslashes[-1] == '\\')
            backslashes--;
        if ((quote - backslashes) % 2 == 0)
            return quote + 1;
    }
    return NULL;
}

static const char *skip_value(const char *at, const char *end)
{
    for (size_t depth = 0; at && at < end;) {
        bool closes = *at == '}' || *at == ']';
        if (depth == 0 && (closes || *at == ',' || *at == ' '))
            return at;
        depth += *at == '{' || *at == '[';
        depth -= closes;
        at = *at == '"' ? skip_string(at, end) : at + 1;
    }
    return NULL;
}

bool members_next(struct span *rest, struct span *key, struct span *value)
{
    if (rest->length == 0)
        return false;
    const char *end = rest->data + rest->length, *at = skip_spaces(rest->data, end);
    if (at == end || (*at != ',' && *at != (key ? '{' : '[')))
        return false;
    at = skip_spaces(at + 1, end);
    if (key) {
        const char *after = at < end && *at == '"' ? skip_string(at, end) : NULL;
        if (!after || after == end || *after != ':')
            return false;
        *key = (struct span){at + 1, (size_t)(after - at) - 2};
        at = skip_spaces(after + 1, end);
    }
    const char *after = skip_value(at, end);
    if (!after || after == at)
        return false;
    *value = (struct span){at, (size_t)(after - at)};
    *rest = (struct span){after, (size_t)(end - after)};
    return true;
}

struct span members_find(struct span object, const char *key)
{
    for (struct span name, value; members_next(&object, &name, &value);)
        if (span_is(name, key))
            return value;
    return (struct span){0};
}

bool span_is(struct span span, const char *text)
{
    return span.length == strlen(text) && (span.length == 0 || memcmp(span.data, text, span.length) == 0);
}

bool span_is_string(struct span value, const char *text)
{
    return value.length >= 2 && value.data[0] == '"' && span_is((struct span){value.data + 1, value.length - 2}, text);
}

const char *span_text(struct arena *arena, struct span value)
{
    if (value.length == 0 || span_is(value, "null"))
        return "";
    if (value.length < 2 || value.data[0] != '"')
        return arena_copy(arena, value.data, value.length);
    if (!memchr(value.data, '\\', value.length))
        return arena_copy(arena, value.data + 1, value.length - 2);
    AUTO_BUFFER struct buffer text = {0};
    const struct node *string;
    buffer_append(&text, value.data, value.length);
    return json_parse(arena, &text, &string, &(struct error){0}) == 0 ? string->text : "";
}
