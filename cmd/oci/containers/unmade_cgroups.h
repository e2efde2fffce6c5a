/* runsc leaves its cgroups behind when it fails before the sandbox is up. These find them, and no others. */
#pragma once

#include "runtime/base/names.h"

/* The directories that the cgroup `path` would have, and that do not exist yet. */
struct names unmade_cgroups(struct arena *arena, const char *path);
/* As far as it can. */
void remove_cgroups(const struct names *directories);
