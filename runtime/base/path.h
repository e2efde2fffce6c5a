/* Paths as text. Nothing here touches the file system. */
#pragma once

#include <stdbool.h>

#include "runtime/base/memory.h"

enum { WORKSPACE_PATH_MAX = 1024, WORKSPACE_DEPTH_MAX = 32 };

/* Drops "." components and repeated or trailing slashes; keeps "..". */
char *path_clean(struct arena *arena, const char *path);
/* Whether `path` is `root` or lies beneath it. Both must be clean. */
bool path_is_within(const char *path, const char *root);
/* Returns what follows `root` in a path that is within it: "" or "/more". */
const char *path_after(const char *path, const char *root);
bool path_has_dot_dot(const char *path);
/* Returns the reason that this is not a clean path inside the workspace, or NULL if it is one. */
const char *path_workspace_fault(const char *path);
