/* Making trees, and changed copies of them. No function here changes a node that it is given. */
#pragma once

#include <stdint.h>

#include "runtime/base/names.h"
#include "runtime/base/node.h"

/* These borrow their text. node_of_text gives NULL for NULL. */
const struct node *node_of_text(struct arena *arena, const char *text);
const struct node *node_of_number(struct arena *arena, uint64_t value);
const struct node *node_of_bool(struct arena *arena, bool value);
const struct node *node_of_names(struct arena *arena, const struct names *names);

/* `map` with `key` set, or removed if `value` is NULL. Whatever is not a map counts as an empty one. */
const struct node *node_with(struct arena *arena, const struct node *map, const char *key, const struct node *value);
/* The same for a key beneath others; `path` is NULL-terminated. */
const struct node *node_with_path(struct arena *arena, const struct node *map, const char *const *path,
                                  const struct node *value);
/* Whatever is not a list counts as an empty one. */
const struct node *node_appended(struct arena *arena, const struct node *list, const struct node *value);

/* Lenient reading, for formats that another program checks. What is missing, or of another kind, is empty. */
const struct node *node_find(const struct node *map, const char *const *path);
size_t node_count(const struct node *container);
struct names node_names(struct arena *arena, const struct node *list);
bool node_is_true(const struct node *node);
/* `fallback` unless it is a whole number that is not negative. */
uint64_t node_unsigned(const struct node *node, uint64_t fallback);
