#include "backends/local/cgroup_ceiling.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "backends/local/cgroup.h"
#include "runtime/base/files.h"
#include "runtime/base/text.h"

/* v1 writes "no limit" as a number just under 2^63. */
#define LARGEST_LIMIT (UINT64_C(1) << 62)

enum { KERNEL_TEXT_MAX = 16384 };

/* The number after `label` in a cgroup's file. */
static uint64_t read_limit(const char *cgroup, const char *file, const char *label)
{
    char text[KERNEL_TEXT_MAX];
    AUTO_FREE char *path = xformat("%s/%s", cgroup, file);
    const char *at = read_line_file(AT_FDCWD, path, text, sizeof(text)) < 0 ? NULL : strstr(text, label);
    if (!at || !isdigit((unsigned char)at[strlen(label)]))
        return NO_CEILING;
    uint64_t limit = strtoull(at + strlen(label), NULL, 10);
    return limit < LARGEST_LIMIT ? limit : NO_CEILING;
}

/* The lowest limit on a cgroup, which need not exist, and on its ancestors up to the mount point. */
static uint64_t lowest_limit(const char *point, const char *cgroup)
{
    /*
     * memory.high counts, since a process above it is slowed almost to a stop. v1's memory.stat also covers ancestors
     * that the mount does not show.
     */
    static const struct {
        const char *file, *label;
    } sources[] = {{"memory.max", ""},
                   {"memory.high", ""},
                   {"memory.limit_in_bytes", ""},
                   {"memory.stat", "hierarchical_memory_limit "}};
    AUTO_FREE char *path = xformat("%s%s/", point, cgroup);
    uint64_t lowest = NO_CEILING;
    for (char *slash; (slash = strrchr(path + strlen(point), '/'));) {
        *slash = '\0';
        for (size_t i = 0; i < COUNT_OF(sources); i++) {
            uint64_t limit = read_limit(path, sources[i].file, sources[i].label);
            lowest = MIN(lowest, limit);
        }
    }
    return lowest;
}

/* Returns this process's cgroup relative to the mount, or the mount's own root if the cgroup is outside the mount. */
static const char *own_cgroup(const struct mount_entry *mount, char *memberships)
{
    bool unified = strcmp(mount->type, "cgroup2") == 0;
    const char *root = strcmp(mount->root, "/") == 0 ? "" : mount->root;
    for (char *line; (line = strsep(&memberships, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (!line || !(unified ? !controllers[0] : mount_option_is_set(controllers, "memory")))
            continue;
        const char *rest = starts_with(line, root) ? line + strlen(root) : "";
        return rest[0] == '/' && !starts_with(rest, "/..") ? rest : "";
    }
    return "";
}

struct memory_ceilings cgroup_memory_ceilings_in(const struct mount_entry *mount, const char *memberships,
                                                 const char *parent)
{
    AUTO_FREE char *text = xformat("%s", memberships);
    return (struct memory_ceilings){.own = lowest_limit(mount->point, own_cgroup(mount, text)),
                                    .sandboxes = lowest_limit(mount->point, parent)};
}

struct memory_ceilings cgroup_memory_ceilings(const struct mount_table *mounts)
{
    char memberships[KERNEL_TEXT_MAX];
    struct error ignored;
    const char *parent = cgroup_parent();
    /* A unit's limits are visible only once it runs. If it cannot start, each job will report why. */
    if (geteuid() == 0)
        cgroup_parent_prepare(mounts, parent, &ignored);
    const char *point = cgroups_are_unified(mounts) ? CGROUP_ROOT : cgroup_v1_root(mounts, "memory", &ignored);
    const struct mount_entry *mount = point ? mount_table_find(mounts, point) : NULL;
    if (!mount || read_line_file(AT_FDCWD, "/proc/self/cgroup", memberships, sizeof(memberships)) < 0)
        return (struct memory_ceilings){NO_CEILING, NO_CEILING};
    return cgroup_memory_ceilings_in(mount, memberships, parent);
}
