/*
 * The cgroup that holds all sandboxes. systemd lets others make cgroups only inside a unit that it has delegated to
 * them. Asking for one takes longer than a whole cold start, so the first run starts a unit that all later runs share.
 */
#pragma once

#include "runtime/base/mount_table.h"

/* Where systemd is not in charge. */
#define CGROUP_PLAIN_PARENT "/runtier"

/* Its path in each hierarchy, as static text. */
const char *cgroup_parent(void);
/* Starts the unit if there has to be one and it is not running. */
int cgroup_parent_prepare(const struct mount_table *mounts, const char *parent, struct error *err);
