#include "runtime/base/names.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/buffer.h"

enum { COMPARED_MAX = 64, LISTED_MAX = 20 };

void names_add(struct arena *arena, struct names *names, const char *name)
{
    *ARENA_PUSH(arena, names->items, names->count) = name;
}

struct names names_copy(struct arena *arena, const struct names *names)
{
    struct names copy = {0};
    for (size_t i = 0; i < names->count; i++)
        names_add(arena, &copy, names->items[i]);
    return copy;
}

long names_find(const struct names *names, const char *name)
{
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->items[i], name) == 0)
            return (long)i;
    return -1;
}

bool names_contain(const struct names *names, const char *name)
{
    return names_find(names, name) >= 0;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

void names_sort(struct names *names)
{
    if (names->count > 1)
        qsort(names->items, names->count, sizeof(*names->items), compare_names);
}

struct names names_of(const char *const *terminated)
{
    struct names names = {.items = (const char **)terminated};
    while (terminated && terminated[names.count])
        names.count++;
    return names;
}

char *names_join(struct arena *arena, const struct names *names, const char *separator)
{
    AUTO_BUFFER struct buffer joined = {0};
    for (size_t i = 0; i < names->count; i++)
        buffer_format(&joined, "%s%s", i ? separator : "", names->items[i]);
    return arena_copy(arena, joined.data, joined.length);
}

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Returns the edit distance, ignoring case. Swapping two adjacent characters counts as one edit. */
static size_t distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t cost[COMPARED_MAX + 1][COMPARED_MAX + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            bool differ = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
            cost[i][j] = smaller(smaller(cost[i - 1][j], cost[i][j - 1]) + 1, cost[i - 1][j - 1] + differ);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = smaller(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a_length][b_length];
}

static const char *nearest(const char *typed, const struct names *known)
{
    size_t typed_length = strlen(typed);
    size_t best_distance = typed_length <= 4 ? 2 : 3;
    const char *best = NULL;
    for (size_t i = 0; i < known->count && typed_length <= COMPARED_MAX; i++) {
        size_t length = strlen(known->items[i]);
        if (length > COMPARED_MAX)
            continue;
        size_t edits = distance(typed, typed_length, known->items[i], length);
        if (edits < best_distance && edits < length) {
            best_distance = edits;
            best = known->items[i];
        }
    }
    return best;
}

const char *names_suggest(char *out, size_t size, const char *typed, const struct names *known)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *near = nearest(typed, known);
    if (near)
        buffer_format(&text, "did you mean \"%s\"?", near);
    else if (known->count == 0)
        buffer_add(&text, "none is defined");
    for (size_t i = 0; !near && i < known->count && i <= LISTED_MAX; i++)
        buffer_format(&text, "%s%s", i ? ", " : "choose from: ", i < LISTED_MAX ? known->items[i] : "...");
    snprintf(out, size, "%s", buffer_text(&text));
    return out;
}
