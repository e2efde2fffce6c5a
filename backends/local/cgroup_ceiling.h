/* Finds the memory limits that have been put on runtier itself, as by a container or a systemd unit. */
#pragma once

#include <stdint.h>

#include "runtime/base/mount_table.h"

#define NO_CEILING UINT64_MAX

/*
 * The two can differ because sandboxes' cgroups are not beneath runtier's own. In a container, its limit applies to
 * both.
 */
struct memory_ceilings {
    uint64_t own;       /* the limit on this process */
    uint64_t sandboxes; /* the limit on all sandboxes together */
};

struct memory_ceilings cgroup_memory_ceilings(const struct mount_table *mounts);
/*
 * Does the same from explicit inputs: a mount of the memory hierarchy, the text of /proc/self/cgroup, and the
 * sandboxes' parent.
 */
struct memory_ceilings cgroup_memory_ceilings_in(const struct mount_entry *mount, const char *memberships,
                                                 const char *parent);
