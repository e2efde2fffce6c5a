#include "bundles/upper_layer.h"

#include <inttypes.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bundles/stage.h"

#define UPPER_LAYER STAGE_PATH "/changes"

enum { MOUNT_POINTS_BYTES = 64 << 10 };

/* Kata's agent opens a file's mount point for writing. It makes the root read-only afterwards, as the bundle asks. */
static bool guest_writes_mount_points(const struct launch *launch, const struct views *views)
{
    for (size_t i = 0; launch->class->backend->kernel == KERNEL_GUEST && i < views->count; i++)
        if (!views->items[i].is_directory)
            return true;
    return false;
}

const char *upper_layer_mount(struct arena *arena, const struct launch *launch, const struct views *views,
                              int top_layer)
{
    bool job_writes = launch->plan->role->writable_root;
    if (!job_writes && !guest_writes_mount_points(launch, views))
        return "";
    struct stat root;
    uint64_t bytes = job_writes ? launch->plan->limits.value[LIMIT_DISK] : MOUNT_POINTS_BYTES;
    const char *options = arena_format(arena, "mode=700,size=%" PRIu64, bytes);
    if (mkdir(UPPER_LAYER, 0700) < 0 || mount("tmpfs", UPPER_LAYER, "tmpfs", MS_NOSUID | MS_NODEV, options) < 0 ||
        mkdir(UPPER_LAYER "/upper", 0755) < 0 || mkdir(UPPER_LAYER "/work", 0700) < 0 || fstat(top_layer, &root) < 0 ||
        chown(UPPER_LAYER "/upper", root.st_uid, root.st_gid) < 0 ||
        chmod(UPPER_LAYER "/upper", root.st_mode & 0777) < 0)
        return NULL;
    /* Without redirect_dir, a job could not rename a directory of the image. */
    return ",upperdir=" UPPER_LAYER "/upper,workdir=" UPPER_LAYER "/work,redirect_dir=on";
}
