/* Gives a private cgroup tree to a runtime that insists on managing cgroups. */
#pragma once

#include "runtime/base/mount_table.h"

/*
 * Makes the sandbox's cgroup at `path`, which the caller is in, the root of all the cgroups that the caller can see.
 * Any cgroup made afterwards lies within the sandbox's limits, and is removed by cgroup_remove. The caller's mounts
 * must be private.
 */
int cgroup_nest(const struct mount_table *mounts, const char *path, struct error *err);
