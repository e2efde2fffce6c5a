/*
 * Finds the members of a record without building a tree, which would be slow over a large log. It does
 * not check that the text is JSON: for any other text it finds nothing or nonsense, but stays within the text.
 */
#pragma once

#include <stdbool.h>

#include "runtime/base/memory.h"

/* A part of a record, as it is written there. It is empty for a member that is absent. */
struct span {
    const char *data;
    size_t length;
};

/*
 * Takes the next member off `*rest`, which is at first a whole object or list. `key` is without its quotes, and is NULL
 * for a list.
 */
bool members_next(struct span *rest, struct span *key, struct span *value);
struct span members_find(struct span object, const char *key);
bool span_is(struct span span, const char *text);
/* Whether the value is that string, which must need no escapes. */
bool span_is_string(struct span value, const char *text);
/* Returns what a string says, or the text of any other value. Null gives "". */
const char *span_text(struct arena *arena, struct span value);
