#include "runtime/base/node_edit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const struct node *scalar(struct arena *arena, enum node_kind kind, const char *text)
{
    struct node *node = arena_alloc(arena, 1, sizeof(*node));
    *node = (struct node){.kind = kind, .text = text, .length = strlen(text)};
    return node;
}

const struct node *node_of_text(struct arena *arena, const char *text)
{
    return text ? scalar(arena, NODE_STRING, text) : NULL;
}

const struct node *node_of_number(struct arena *arena, uint64_t value)
{
    return scalar(arena, NODE_NUMBER, arena_format(arena, "%" PRIu64, value));
}

const struct node *node_of_bool(struct arena *arena, bool value)
{
    return scalar(arena, NODE_BOOL, value ? "true" : "false");
}

static struct node *new_container(struct arena *arena, enum node_kind kind, size_t count)
{
    struct node *node = arena_alloc(arena, 1, sizeof(*node));
    *node = (struct node){.kind = kind, .height = 1, .members = arena_alloc(arena, count, sizeof(struct member))};
    return node;
}

static void add(struct node *container, const char *key, const struct node *value)
{
    if (!value)
        return;
    container->members[container->count++] = (struct member){.key = key, .line = 0, .value = value};
    if (value->height >= container->height)
        container->height = value->height + 1;
}

const struct node *node_of_names(struct arena *arena, const struct names *names)
{
    struct node *list = new_container(arena, NODE_LIST, names->count + 1);
    for (size_t i = 0; i < names->count; i++)
        add(list, NULL, node_of_text(arena, names->items[i]));
    return list;
}

const struct node *node_with(struct arena *arena, const struct node *map, const char *key, const struct node *value)
{
    size_t count = map && map->kind == NODE_MAP ? map->count : 0;
    struct node *copy = new_container(arena, NODE_MAP, count + 1);
    for (size_t i = 0; i < count; i++)
        add(copy, map->members[i].key, strcmp(map->members[i].key, key) == 0 ? value : map->members[i].value);
    if (!node_get(map, key))
        add(copy, key, value);
    return copy;
}

const struct node *node_with_path(struct arena *arena, const struct node *map, const char *const *path,
                                  const struct node *value)
{
    if (!value && !node_find(map, path))
        return map;
    return node_with(arena, map, path[0],
                     path[1] ? node_with_path(arena, node_get(map, path[0]), path + 1, value) : value);
}

const struct node *node_appended(struct arena *arena, const struct node *list, const struct node *value)
{
    size_t count = list && list->kind == NODE_LIST ? list->count : 0;
    struct node *copy = new_container(arena, NODE_LIST, count + 1);
    for (size_t i = 0; i < count; i++)
        add(copy, NULL, list->members[i].value);
    add(copy, NULL, value);
    return copy;
}

const struct node *node_find(const struct node *map, const char *const *path)
{
    for (; *path; path++)
        map = node_get(map, *path);
    return map && map->kind != NODE_NULL ? map : NULL;
}

size_t node_count(const struct node *container)
{
    return container ? container->count : 0;
}

struct names node_names(struct arena *arena, const struct node *list)
{
    struct names names = {0};
    for (size_t i = 0; i < node_count(list); i++)
        if (list->members[i].value->kind == NODE_STRING)
            names_add(arena, &names, list->members[i].value->text);
    return names;
}

bool node_is_true(const struct node *node)
{
    return node && node->kind == NODE_BOOL && strcasecmp(node->text, "true") == 0;
}

uint64_t node_unsigned(const struct node *node, uint64_t fallback)
{
    if (!node || node->kind != NODE_NUMBER || node->text[strspn(node->text, "0123456789")])
        return fallback;
    return strtoull(node->text, NULL, 10);
}
