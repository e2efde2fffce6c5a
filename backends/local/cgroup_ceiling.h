/* The memory limits that others have put on runtier itself, as a container or a systemd unit does. */
#pragma once

#include <stdint.h>

#include "runtime/base/mount_table.h"

#define NO_CEILING UINT64_MAX

/* They differ because sandboxes' cgroups are not beneath runtier's own. In a container, its limit is in both. */
struct memory_ceilings {
    uint64_t own;       /* on this process */
    uint64_t sandboxes; /* on all sandboxes together */
};

struct memory_ceilings cgroup_memory_ceilings(const struct mount_table *mounts);
/* The same from one mount of the memory hierarchy, v1 or v2, the text of /proc/self/cgroup, and the sandboxes' parent.
 */
struct memory_ceilings cgroup_memory_ceilings_in(const struct mount_entry *mount, const char *memberships,
                                                 const char *parent);
