/* Lists of names, and helping someone who mistyped one. */
#pragma once

#include <stdbool.h>

#include "runtime/base/memory.h"

/* The list borrows its strings; the array lives in the arena that it was grown in. */
struct names {
    const char **items;
    size_t count;
};

void names_add(struct arena *arena, struct names *names, const char *name);
/* The position, or -1. */
long names_find(const struct names *names, const char *name);
bool names_contain(const struct names *names, const char *name);
void names_sort(struct names *names);
/* A view of a NULL-terminated array, which must not be added to. */
struct names names_of(const char *const *terminated);
char *names_join(struct arena *arena, const struct names *names, const char *separator);

/* `did you mean "X"?` for a near miss, else `choose from: A, B`. It lives until the end of the enclosing block. */
#define SUGGEST(typed, known) names_suggest((char[512]){0}, 512, (typed), (known))
const char *names_suggest(char *out, size_t size, const char *typed, const struct names *known);
