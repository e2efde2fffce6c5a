/* A parsed JSON value in a plain binary form, so that only an unprivileged process has to read JSON text. */
#pragma once

#include "runtime/base/digest.h"
#include "runtime/base/node.h"

/* Appends those members of a map whose keys are among `keys`, or with `listed` false, those whose keys are not. */
void tree_pack_members(struct buffer *out, const struct node *map, const char *const *keys, bool listed);
/* Makes one map of the members in all the pieces. It checks all that json_parse would. */
int tree_unpack_map(struct arena *arena, const struct buffer *pieces, size_t count, const struct node **map,
                    struct error *err);
/* For packed bytes that no front would have made. */
int tree_fail_as_damaged(struct error *err);

/*
 * It is equal for values that differ only in the order of their keys, or in members that are null. `contents` may be
 * NULL. Otherwise the value is a request: what its references point to is hashed, and its files' times are not.
 */
struct digest tree_digest(const struct node *node, const struct spool *contents);
