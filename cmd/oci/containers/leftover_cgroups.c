#include "cmd/oci/containers/leftover_cgroups.h"

#include <errno.h>
#include <unistd.h>

#include "backends/local/cgroup.h"
#include "runtime/base/clock.h"
#include "runtime/base/mount_table.h"

struct names missing_cgroups(struct arena *arena, const char *path)
{
    struct names directories = {0};
    struct mount_table mounts = {0};
    struct error ignored;
    if (path[0] != '/' || mount_table_read(arena, &mounts, &ignored) < 0)
        return directories;
    for (size_t i = 0; i < mounts.count; i++) {
        const char *directory = arena_format(arena, "%s%s", mounts.entries[i].point, path);
        if (is_cgroup_mount(&mounts.entries[i]) && access(directory, F_OK) < 0 && errno == ENOENT)
            names_add(arena, &directories, directory);
    }
    return directories;
}

void remove_cgroups(const struct names *directories)
{
    int64_t deadline = clock_now() + 5 * SECOND;
    for (size_t i = 0; i < directories->count; i++)
        while (rmdir(directories->items[i]) < 0 && errno == EBUSY && clock_now() < deadline)
            clock_sleep(5 * MILLISECOND);
}
