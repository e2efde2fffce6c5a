#include "runtime/base/field.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/buffer.h"
#include "runtime/base/text.h"

/* This is the longest argument that Linux accepts, without its NUL. */
enum { STRING_MAX = 128 * 1024 - 1 };

struct field field_root(const struct document *document, const struct node *node)
{
    return (struct field){.document = document, .node = node};
}

struct field field_of_text(const struct document *document, const char *name, const char *text)
{
    struct node *node = arena_alloc(document->arena, 1, sizeof(*node));
    *node = (struct node){.kind = text ? NODE_STRING : NODE_NULL, .text = text, .length = text ? strlen(text) : 0};
    return (struct field){.document = document, .node = node, .key = name};
}

struct field field_at(const struct field *container, size_t index)
{
    const struct member *member = &container->node->members[index];
    return (struct field){.document = member->document ? member->document : container->document,
                          .parent = container,
                          .node = member->value,
                          .key = member->key,
                          .index = index,
                          .line = member->line};
}

struct field field_get(const struct field *map, const char *key)
{
    for (size_t i = 0; field_is(map, NODE_MAP) && i < map->node->count; i++)
        if (strcmp(map->node->members[i].key, key) == 0)
            return field_at(map, i);
    return (struct field){.document = map->document, .parent = map, .key = key, .line = map->line};
}

bool field_present(const struct field *field)
{
    return field->node && field->node->kind != NODE_NULL;
}

bool field_is(const struct field *field, enum node_kind kind)
{
    return field->node && field->node->kind == kind;
}

size_t field_count(const struct field *field)
{
    return field->node ? field->node->count : 0;
}

static void add_path(struct buffer *out, const struct field *field)
{
    if (field->parent)
        add_path(out, field->parent);
    if (field->key)
        buffer_format(out, "%s%.100s", out->length ? "." : "", field->key);
    else if (field->parent)
        buffer_format(out, "[%zu]", field->index);
}

/* In YAML's block style a comma is part of the value, which surprises those who are used to JSON. */
static bool has_trailing_comma(const struct field *field)
{
    return field->node && field->node->unquoted && ends_with(field->node->text, ",");
}

void field_error(const struct field *field, struct error *err, const char *format, ...)
{
    const struct document *document = field->document;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(err, document->code, format, arguments);
    va_end(arguments);
    if (has_trailing_comma(field))
        error_set(err, document->code, "the value has a trailing comma; remove it");

    AUTO_BUFFER struct buffer path = {0};
    add_path(&path, field);
    if (path.length)
        error_prefix(err, err->code, "%s", path.data);
    if (document->name && field->line)
        error_prefix(err, err->code, "%.300s, line %u", document->name, field->line);
    else if (document->name)
        error_prefix(err, err->code, "%.300s", document->name);
}

static int wrong_type(const struct field *field, const char *wanted, struct error *err)
{
    static const char *const kinds[] = {
        [NODE_NULL] = "null",       [NODE_BOOL] = "a boolean", [NODE_NUMBER] = "a number",
        [NODE_STRING] = "a string", [NODE_LIST] = "a list",    [NODE_MAP] = "an object",
    };
    return field_fail(field, err, "expected %s, not %s", wanted, kinds[field->node->kind]);
}

int field_require(const struct field *field, struct error *err)
{
    return field_present(field) ? 0 : field_fail(field, err, "a value is required");
}

int field_map(const struct field *field, const char *const *keys, struct error *err)
{
    if (!field_present(field))
        return 0;
    if (!field_is(field, NODE_MAP))
        return wrong_type(field, "an object of keys and values", err);
    struct names known = names_of(keys);
    for (size_t i = 0; keys && i < field_count(field); i++) {
        struct field member = field_at(field, i);
        if (!names_contain(&known, member.key))
            return field_fail(&member, err, "unknown field; %s", SUGGEST(member.key, &known));
    }
    return 0;
}

int field_list(const struct field *field, size_t max, struct error *err)
{
    if (!field_present(field))
        return 0;
    if (!field_is(field, NODE_LIST))
        return wrong_type(field, "a list", err);
    if (field_count(field) > max)
        return field_fail(field, err, "%zu entries are more than the maximum of %zu", field_count(field), max);
    for (size_t i = 0; i < field_count(field); i++) {
        struct field item = field_at(field, i);
        if (field_require(&item, err) < 0)
            return -1;
    }
    return 0;
}

int field_bytes(const struct field *field, const char **bytes, size_t *length, struct error *err)
{
    if (!field_present(field))
        return 0;
    if (!field_is(field, NODE_STRING) && !field->node->unquoted)
        return wrong_type(field, "a string", err);
    *bytes = field->node->text;
    *length = field->node->length;
    return 0;
}

int field_string(const struct field *field, const char **text, struct error *err)
{
    const char *bytes = NULL;
    size_t length = 0;
    if (field_bytes(field, &bytes, &length, err) < 0)
        return -1;
    if (!bytes)
        return 0;
    if (length > STRING_MAX)
        return field_fail(field, err, "longer than the maximum of %d bytes; pass it as a file", STRING_MAX);
    if (strlen(bytes) != length)
        return field_fail(field, err, "it cannot hold a NUL character");
    *text = bytes;
    return 0;
}

int field_name(const struct field *field, const char **text, struct error *err)
{
    if (field_is(field, NODE_STRING) && field->node->length == 0)
        return field_fail(field, err, "it cannot be empty");
    if (has_trailing_comma(field))
        return field_fail(field, err, "it cannot end with a comma");
    return field_string(field, text, err);
}

int field_number_text(const struct field *field, const char **text, struct error *err)
{
    if (field_is(field, NODE_NUMBER)) {
        *text = field->node->text;
        return 0;
    }
    if (field_present(field) && !field_is(field, NODE_STRING))
        return wrong_type(field, "a number", err);
    return field_string(field, text, err);
}

int field_unsigned(const struct field *field, uint64_t max, uint64_t *value, struct error *err)
{
    const char *text = NULL;
    if (field_number_text(field, &text, err) < 0)
        return -1;
    if (!text)
        return 0;
    char *end;
    errno = 0;
    uint64_t number = strtoull(text, &end, 10);
    if (text[0] < '0' || text[0] > '9' || (*end && strcmp(end, ".0") != 0) || errno || number > max)
        return field_fail(field, err, "expected a whole number from 0 to %" PRIu64 ", not \"%.40s\"", max, text);
    *value = number;
    return 0;
}

int field_bool(const struct field *field, bool *value, struct error *err)
{
    if (!field_present(field))
        return 0;
    const struct node *node = field->node;
    bool yaml_word = node->unquoted && (strcasecmp(node->text, "yes") == 0 || strcasecmp(node->text, "no") == 0);
    if (node->kind != NODE_BOOL && !yaml_word)
        return wrong_type(field, "true or false", err);
    *value = strchr("tTyY", node->text[0]) != NULL;
    return 0;
}

int field_strings(const struct field *field, size_t max, struct names *names, struct error *err)
{
    if (field_list(field, max, err) < 0)
        return -1;
    if (field_present(field))
        *names = (struct names){0};
    for (size_t i = 0; i < field_count(field); i++) {
        struct field item = field_at(field, i);
        if (field_string(&item, ARENA_PUSH(field->document->arena, names->items, names->count), err) < 0)
            return -1;
    }
    return 0;
}

int field_choice(const struct field *field, const char *what, const struct names *choices, size_t *index,
                 struct error *err)
{
    const char *text = NULL;
    if (field_string(field, &text, err) < 0)
        return -1;
    if (!text)
        return 0;
    long found = names_find(choices, text);
    if (found < 0)
        return field_fail(field, err, "unknown %s \"%.100s\"; %s", what, text, SUGGEST(text, choices));
    *index = (size_t)found;
    return 0;
}
