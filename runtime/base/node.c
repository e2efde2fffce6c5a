#include "runtime/base/node.h"

#include <stdlib.h>
#include <string.h>

const struct node *node_get(const struct node *map, const char *key)
{
    for (size_t i = 0; map && map->kind == NODE_MAP && i < map->count; i++)
        if (strcmp(map->members[i].key, key) == 0)
            return map->members[i].value;
    return NULL;
}

const char *node_text(const struct node *map, const char *key, const char *fallback)
{
    const struct node *value = node_get(map, key);
    return value && value->kind != NODE_NULL && value->text ? value->text : fallback;
}

bool builder_wants_key(const struct node_builder *builder)
{
    return builder->depth && builder->open[builder->depth - 1]->kind == NODE_MAP && !builder->key;
}

int builder_key(struct node_builder *builder, const char *key, size_t length, struct error *err)
{
    builder->key = arena_copy(builder->arena, key, length);
    builder->key_line = builder->line;
    if (strlen(builder->key) != length)
        return fail(err, ERROR_INVALID_REQUEST, "the key that begins \"%.100s\" has a NUL character in it",
                    builder->key);
    return 0;
}

int builder_attach(struct node_builder *builder, const struct node *node, struct error *err)
{
    if (builder_wants_key(builder))
        return fail(err, ERROR_INVALID_REQUEST, "a key must be plain text");
    builder->weight += node->weight;
    if (builder->weight > NODE_COUNT_MAX)
        return fail(err, ERROR_TOO_LARGE, "it has more than the maximum of %d values", NODE_COUNT_MAX);
    if (builder->depth + node->height > NODE_DEPTH_MAX)
        return fail(err, ERROR_INVALID_REQUEST, "it is nested more than the maximum of %d levels deep", NODE_DEPTH_MAX);
    if (builder->depth == 0) {
        builder->root = node;
        return 0;
    }
    struct node *parent = builder->open[builder->depth - 1];
    *ARENA_PUSH(builder->arena, parent->members, parent->count) =
        (struct member){.key = builder->key, .line = builder->key ? builder->key_line : builder->line, .value = node};
    builder->key = NULL;
    return 0;
}

struct node *builder_scalar(struct node_builder *builder, enum node_kind kind, const char *text, size_t length,
                            struct error *err)
{
    struct node *node = arena_alloc(builder->arena, 1, sizeof(*node));
    *node =
        (struct node){.kind = kind, .text = arena_copy(builder->arena, text, length), .length = length, .weight = 1};
    return builder_attach(builder, node, err) < 0 ? NULL : node;
}

struct node *builder_open(struct node_builder *builder, enum node_kind kind, struct error *err)
{
    struct node *node = arena_alloc(builder->arena, 1, sizeof(*node));
    *node = (struct node){.kind = kind, .weight = 1, .height = 1};
    if (builder_attach(builder, node, err) < 0)
        return NULL;
    builder->open[builder->depth++] = node;
    return node;
}

static int compare_members(const void *left, const void *right)
{
    const struct member *a = left, *b = right;
    int order = strcmp(a->key, b->key);
    return order ? order : (a->line > b->line) - (a->line < b->line);
}

struct node *builder_close(struct node_builder *builder, struct error *err)
{
    struct node *node = builder->open[--builder->depth];
    for (size_t i = 0; i < node->count; i++) {
        const struct node *value = node->members[i].value;
        node->weight += value->weight;
        if (value->height >= node->height)
            node->height = value->height + 1;
    }
    if (node->kind != NODE_MAP || node->count < 2)
        return node;

    AUTO_FREE struct member *sorted = xcalloc(node->count, sizeof(*sorted));
    memcpy(sorted, node->members, node->count * sizeof(*sorted));
    qsort(sorted, node->count, sizeof(*sorted), compare_members);
    for (size_t i = 1; i < node->count; i++) {
        if (strcmp(sorted[i - 1].key, sorted[i].key) == 0) {
            builder->line = sorted[i].line;
            error_set(err, ERROR_INVALID_REQUEST, "the key \"%.100s\" is given twice; remove one", sorted[i].key);
            return NULL;
        }
    }
    return node;
}
