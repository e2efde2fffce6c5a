#include "runtime/base/glob.h"

#include <string.h>

#include "runtime/base/path.h"
#include "runtime/base/text.h"

struct span {
    const char *at, *end;
};

static int32_t take_character(struct span *text)
{
    int32_t character;
    text->at += utf8_next(text->at, (size_t)(text->end - text->at), &character);
    return character;
}

static int32_t take_literal(struct span *pattern)
{
    if (*pattern->at == '\\' && pattern->at + 1 < pattern->end)
        pattern->at++;
    return take_character(pattern);
}

/* Returns whether the character is in the class. Returns -1, and consumes nothing, if the bracket is never closed. */
static int take_class(struct span *pattern, int32_t character)
{
    struct span rest = {pattern->at + 1, pattern->end};
    bool negated = rest.at < rest.end && (*rest.at == '!' || *rest.at == '^');
    rest.at += negated;
    bool found = false;
    for (bool first = true; rest.at < rest.end; first = false) {
        if (*rest.at == ']' && !first) {
            pattern->at = rest.at + 1;
            return found != negated;
        }
        int32_t low = take_literal(&rest), high = low;
        if (rest.end - rest.at >= 2 && rest.at[0] == '-' && rest.at[1] != ']') {
            rest.at++;
            high = take_literal(&rest);
        }
        found |= character >= low && character <= high;
    }
    return -1;
}

static bool take_one(struct span *pattern, int32_t character)
{
    if (*pattern->at == '?') {
        pattern->at++;
        return true;
    }
    int in_class = *pattern->at == '[' ? take_class(pattern, character) : -1;
    return in_class >= 0 ? in_class : take_literal(pattern) == character;
}

static bool name_matches(struct span pattern, struct span name)
{
    /* On a mismatch, only the latest star needs to be retried, which keeps the time polynomial. */
    const char *after_star = NULL, *retry_from = NULL;
    while (name.at < name.end) {
        if (pattern.at < pattern.end && *pattern.at == '*') {
            after_star = ++pattern.at;
            retry_from = name.at;
        } else if (pattern.at == pattern.end || !take_one(&pattern, take_character(&name))) {
            if (!after_star)
                return false;
            pattern.at = after_star;
            name.at = retry_from;
            take_character(&name);
            retry_from = name.at;
        }
    }
    while (pattern.at < pattern.end && *pattern.at == '*')
        pattern.at++;
    return pattern.at == pattern.end;
}

static struct span take_component(const char **path)
{
    struct span component = {*path, strchrnul(*path, '/')};
    *path = component.end + (*component.end == '/');
    return component;
}

static unsigned test_one(const char *pattern, const char *path)
{
    struct span parts[WORKSPACE_DEPTH_MAX];
    size_t count = 0;
    uint64_t recursive = 0;
    for (; *pattern && count < COUNT_OF(parts); count++) {
        parts[count] = take_component(&pattern);
        if (parts[count].end - parts[count].at == 2 && starts_with(parts[count].at, "**"))
            recursive |= UINT64_C(1) << count;
    }

    /* Bit i is set if the first i parts of the pattern can match the path so far. */
    uint64_t reached = 1, whole = UINT64_C(1) << count;
    while (*path && reached) {
        struct span name = take_component(&path);
        uint64_t next = 0;
        for (size_t i = 0; i < count; i++) {
            uint64_t bit = UINT64_C(1) << i;
            if (reached & bit & recursive) {
                reached |= bit << 1;
                next |= bit | bit << 1;
            } else if ((reached & bit) && name_matches(parts[i], name)) {
                next |= bit << 1;
            }
        }
        reached = next;
    }
    return (reached & whole ? GLOB_MATCHES : 0) | (reached & (whole - 1) ? GLOB_MATCHES_BELOW : 0);
}

unsigned glob_test(const struct names *patterns, const char *path)
{
    unsigned outcome = 0;
    for (size_t i = 0; i < patterns->count; i++)
        outcome |= test_one(patterns->items[i], path);
    return outcome;
}
