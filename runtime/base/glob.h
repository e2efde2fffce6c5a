/*
 * Patterns for workspace paths. `*`, `?` and `[a-z]` match within one component, a leading dot included; a component
 * that is `**` matches any number of them; a backslash makes the next character literal. The init and the host share
 * this code, because fnmatch has no `**` and needs a locale to know a character. It takes polynomial time.
 */
#pragma once

#include "runtime/base/names.h"

enum glob_outcome {
    GLOB_MATCHES = 1,       /* the path itself matches */
    GLOB_MATCHES_BELOW = 2, /* something beneath the path could match */
};

/* Patterns have at most WORKSPACE_DEPTH_MAX components. Returns the outcomes of all of them, or-ed together. */
unsigned glob_test(const struct names *patterns, const char *path);
