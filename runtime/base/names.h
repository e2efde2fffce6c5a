/* Lists of strings, and suggestions for a mistyped name. */
#pragma once

#include <stdbool.h>

#include "runtime/base/memory.h"

/* The list borrows its strings; the array lives in the arena that it was grown in. */
struct names {
    const char **items;
    size_t count;
};

void names_add(struct arena *arena, struct names *names, const char *name);
/* A list with the same strings, which can be added to or reordered by itself. */
struct names names_copy(struct arena *arena, const struct names *names);
/* Returns the name's index, or -1. */
long names_find(const struct names *names, const char *name);
bool names_contain(const struct names *names, const char *name);
void names_sort(struct names *names);
/* Wraps a NULL-terminated array as a list. Nothing may be added to that list. */
struct names names_of(const char *const *terminated);
char *names_join(struct arena *arena, const struct names *names, const char *separator);

/*
 * Gives `did you mean "X"?` for a near miss, or else `choose from: A, B`. The text lasts until the end of the enclosing
 * block.
 */
#define SUGGEST(typed, known) names_suggest((char[512]){0}, 512, (typed), (known))
const char *names_suggest(char *out, size_t size, const char *typed, const struct names *known);
