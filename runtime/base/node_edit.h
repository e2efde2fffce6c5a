/* Builds trees, and modified copies of trees. No function here changes a node that it is given. */
#pragma once

#include <stdint.h>

#include "runtime/base/names.h"
#include "runtime/base/node.h"

/* These do not copy their text. node_of_text returns NULL for NULL. */
const struct node *node_of_text(struct arena *arena, const char *text);
const struct node *node_of_number(struct arena *arena, uint64_t value);
const struct node *node_of_bool(struct arena *arena, bool value);
const struct node *node_of_names(struct arena *arena, const struct names *names);

/* Returns a copy of `map` with `key` set, or removed if `value` is NULL. Anything but a map counts as an empty map. */
const struct node *node_with(struct arena *arena, const struct node *map, const char *key, const struct node *value);
/* Like node_with, for a nested key. `path` is NULL-terminated. */
const struct node *node_with_path(struct arena *arena, const struct node *map, const char *const *path,
                                  const struct node *value);
/* Returns a copy of `list` with `value` appended. Anything but a list counts as an empty list. */
const struct node *node_appended(struct arena *arena, const struct node *list, const struct node *value);

/*
 * Lenient readers, for formats that another program checks. A value that is missing, or of another kind, reads as
 * empty.
 */
const struct node *node_find(const struct node *map, const char *const *path);
size_t node_count(const struct node *container);
struct names node_names(struct arena *arena, const struct node *list);
bool node_is_true(const struct node *node);
/* Returns `fallback` unless the node is a non-negative whole number. */
uint64_t node_unsigned(const struct node *node, uint64_t fallback);
