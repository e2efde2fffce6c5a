/* Assertions on text that print the text when they fail, and evaluate their arguments once. */
#pragma once

#include <criterion/criterion.h>
#include <string.h>

#define EXPECT_OF_TEXTS(first, second, holds, complaint) \
    do { \
        const char *got = (first), *other = (second); \
        cr_assert(holds, "[%.2000s] " complaint " [%.2000s]", got, other); \
    } while (0)

#define expect_text(text, expected) EXPECT_OF_TEXTS(text, expected, strcmp(got, other) == 0, "is not")
#define expect_contains(text, part) EXPECT_OF_TEXTS(text, part, strstr(got, other) != NULL, "lacks")
#define expect_lacks(text, part) EXPECT_OF_TEXTS(text, part, strstr(got, other) == NULL, "has")
