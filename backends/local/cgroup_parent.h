/*
 * The cgroup that holds all sandboxes. systemd lets other programs make cgroups only inside a unit that it has
 * delegated to them. Asking for a unit takes longer than a whole cold start, so the first run starts one that all later
 * runs share.
 */
#pragma once

#include "runtime/base/mount_table.h"

/* This is the parent where systemd does not manage cgroups. */
#define CGROUP_PLAIN_PARENT "/runtier"

/* Returns the parent's path in each hierarchy, as a static string. */
const char *cgroup_parent(void);
/* Starts the unit, if one is needed and it is not running. */
int cgroup_parent_prepare(const struct mount_table *mounts, const char *parent, struct error *err);
