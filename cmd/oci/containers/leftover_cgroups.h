/* runsc leaves its cgroups behind if it fails before the sandbox is up. This module removes those, and no others. */
#pragma once

#include "runtime/base/names.h"

/* Lists the directories that the cgroup `path` would have and that do not exist yet. Call it before runsc. */
struct names missing_cgroups(struct arena *arena, const char *path);
/* Failures are ignored. */
void remove_cgroups(const struct names *directories);
