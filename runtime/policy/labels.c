#include "runtime/policy/labels.h"

#include <string.h>

#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"

#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._/-"

enum { LABELS_MAX = 16, KEY_BYTES_MAX = 63, VALUE_BYTES_MAX = 256 };

static bool is_one_line(const char *text)
{
    for (const char *at = text; *at; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7F)
            return false;
    return utf8_is_valid(text, strlen(text));
}

static int add(struct labels *labels, const struct field *where, const char *key, const char *value, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    size_t length = strspn(key, KEY_CHARACTERS), others = 0;
    if (length == 0 || length > KEY_BYTES_MAX || key[length])
        return field_fail(where, err, "a label's key is up to %d letters, digits, \".\", \"_\", \"/\" and \"-\"",
                          KEY_BYTES_MAX);
    if (strlen(value) > VALUE_BYTES_MAX || !is_one_line(value))
        return field_fail(where, err, "a label's value is one line of UTF-8, of at most %d bytes", VALUE_BYTES_MAX);
    for (const char *line = labels->text, *end; (end = strchr(line, '\n')); line = end + 1) {
        if (strncmp(line, key, length) != 0 || line[length] != '=') {
            buffer_append(&text, line, (size_t)(end + 1 - line));
            others++;
        }
    }
    buffer_format(&text, "%s=%s\n", key, value);
    if (others >= LABELS_MAX || text.length >= sizeof(labels->text))
        return field_fail(where, err, "there can be at most %d labels, in 2 KiB together", LABELS_MAX);
    snprintf(labels->text, sizeof(labels->text), "%s", text.data);
    return 0;
}

int labels_read(const struct field *map, struct labels *labels, struct error *err)
{
    if (field_map(map, NULL, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(map); i++) {
        struct field label = field_at(map, i);
        const char *value = NULL;
        if (field_string(&label, &value, err) < 0 || (value && add(labels, &label, label.key, value, err) < 0))
            return -1;
    }
    return 0;
}

int labels_add_assignment(struct labels *labels, const struct field *where, struct error *err)
{
    const char *text = where->node->text, *equals = strchr(text, '=');
    if (!equals)
        return field_fail(where, err, "write %.100s=VALUE", text);
    return add(labels, where, arena_copy(where->document->arena, text, (size_t)(equals - text)), equals + 1, err);
}

int labels_parse(struct labels *labels, const char *text, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct document document = {.code = ERROR_INVALID_REQUEST, .arena = &arena};
    *labels = (struct labels){0};
    for (char *rest = arena_copy(&arena, text, strnlen(text, LABELS_BYTES_MAX)); rest && *rest;) {
        struct field line = field_of_text(&document, "labels", strsep(&rest, "\n"));
        if (labels_add_assignment(labels, &line, err) < 0)
            return -1;
    }
    return 0;
}

const struct node *labels_as_tree(struct arena *arena, const struct node *base, const struct labels *labels)
{
    static const struct node empty = {.kind = NODE_MAP, .height = 1};
    const struct node *map = base ? base : &empty;
    for (char *rest = arena_string(arena, labels->text); rest && *rest;) {
        char *value = strsep(&rest, "\n");
        const char *key = strsep(&value, "=");
        map = node_with(arena, map, key, node_of_text(arena, value));
    }
    return map;
}

void labels_write(struct json *json, const struct labels *labels)
{
    CLEANUP(arena_free) struct arena arena = {0};
    json_node(json, "labels", labels_as_tree(&arena, NULL, labels));
}
