#include "bundles/upper_layer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "bundles/image.h"
#include "bundles/images/image_files.h"
#include "bundles/job_directories.h"
#include "runtime/base/digest.h"
#include "runtime/base/files.h"

#define UPPER_LAYER STAGE_PATH "/changes"

enum { MOUNT_POINTS_BYTES = 64 << 10, TABLE_LINE_MAX = 60 << 10 };

/* Kata's agent opens a file's mount point for writing. It makes the root read-only afterwards, as the bundle asks. */
static bool guest_writes_mount_points(const struct launch *launch, const struct views *views)
{
    for (size_t i = 0; launch->class->backend->kernel == KERNEL_GUEST && i < views->count; i++)
        if (!views->items[i].is_directory)
            return true;
    return false;
}

static int make_if_missing(const char *path, mode_t mode)
{
    return mkdir(path, mode) < 0 && errno != EEXIST ? -1 : 0;
}

static int mount_in_memory(struct arena *arena, uint64_t bytes)
{
    const char *options = arena_format(arena, "mode=700,size=%" PRIu64, bytes);
    return mkdir(UPPER_LAYER, 0700) < 0 ? -1 : mount("tmpfs", UPPER_LAYER, "tmpfs", MS_NOSUID | MS_NODEV, options);
}

/* It keeps what it moves, under the same name with a suffix. A character device is the overlay's mark for a removal. */
static int move_aside(struct arena *arena, int dir, const char *name, mode_t type)
{
    char id[RANDOM_ID_LENGTH + 1];
    random_id(id);
    return S_ISCHR(type) ? unlinkat(dir, name, 0)
                         : renameat(dir, name, dir, arena_format(arena, "%.200s.%.8s", name, id));
}

/* A directory that was made anew or renamed does not show what the lower layers have at its path. */
static bool shows_lower_layers(int dir)
{
    return fgetxattr(dir, "trusted.overlay.opaque", NULL, 0) < 0 &&
           fgetxattr(dir, "trusted.overlay.redirect", NULL, 0) < 0;
}

/* Makes `path` come from the lower layers. What the job left there may stay if it is of `allowed_type`. */
static int uncover(struct arena *arena, int files, const char *path, mode_t allowed_type)
{
    AUTO_CLOSE int dir = fcntl(files, F_DUPFD_CLOEXEC, 0);
    char *rest = arena_string(arena, path + 1);
    for (char *name; (name = strsep(&rest, "/"));) {
        struct stat status;
        if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            return errno == ENOENT ? 0 : -1;
        AUTO_CLOSE int inner = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        mode_t type = status.st_mode & S_IFMT;
        if (type != (rest ? S_IFDIR : allowed_type) || (inner >= 0 && !shows_lower_layers(inner)))
            return move_aside(arena, dir, name, type);
        close_fd(&dir);
        dir = take_fd(&inner);
    }
    return 0;
}

/*
 * Runtimes read these tables before they start the init. They would wait for ever on a FIFO or on a link to a device,
 * and runc fails on a long line.
 */
static bool is_readable_table(struct arena *arena, int files, const char *path)
{
    struct stat status;
    AUTO_CLOSE int found = open_beneath(files, path + 1, O_PATH, 0);
    if (found < 0 || fstat(found, &status) < 0)
        return errno == ENOENT;
    if (!S_ISREG(status.st_mode))
        return S_ISCHR(status.st_mode);
    const char *text = image_file_read(arena, files, path);
    size_t longest = 0;
    for (const char *line = text; *line; line += strcspn(line, "\n"), line += *line != '\0')
        longest = MAX(longest, strcspn(line, "\n"));
    return strlen(text) == (size_t)status.st_size && longest < TABLE_LINE_MAX;
}

/* A job in an earlier sandbox may have replaced the init, or put a link in the path of a mount point. */
static int uncover_own_paths(struct arena *arena, const char *path, const char *home, const struct views *views)
{
    AUTO_CLOSE int files = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (uncover(arena, files, SANDBOX_PRIVATE, 0) < 0 || (home && uncover(arena, files, home, S_IFDIR) < 0))
        return -1;
    for (const char *const *table = KEYS("/etc/passwd", "/etc/group"); *table; table++)
        if (!is_readable_table(arena, files, *table) && uncover(arena, files, *table, 0) < 0)
            return -1;
    for (const struct standard_mount *mount = standard_mounts; mount->path; mount++)
        if (!mount->nested && !mount->is_file && uncover(arena, files, mount->path, S_IFDIR) < 0)
            return -1;
    for (const struct view *view = views->items; view < views->items + views->count; view++)
        if (!view->nested && uncover(arena, files, view->path, view->is_directory ? S_IFDIR : S_IFREG) < 0)
            return -1;
    return 0;
}

const char *upper_layer_mount(struct arena *arena, const struct launch *launch, const struct views *views,
                              int top_layer)
{
    bool job_writes = launch->plan->role->writable_root, lasts = job_writes && launch->volume;
    if (!job_writes && !guest_writes_mount_points(launch, views))
        return "";
    const char *layer = lasts ? STAGE_ROOT_VOLUME "/root" : UPPER_LAYER;
    const char *files = arena_format(arena, "%s/files", layer), *work = arena_format(arena, "%s/work", layer);
    uint64_t bytes = job_writes ? launch->plan->limits.value[LIMIT_DISK] : MOUNT_POINTS_BYTES;
    struct stat root;
    if ((lasts ? make_if_missing(layer, 0700) : mount_in_memory(arena, bytes)) < 0 ||
        make_if_missing(files, 0755) < 0 || make_if_missing(work, 0700) < 0 || fstat(top_layer, &root) < 0 ||
        chown(files, root.st_uid, root.st_gid) < 0 || chmod(files, root.st_mode & 0777) < 0 ||
        (lasts && uncover_own_paths(arena, files, launch->image->user.home_mount, views) < 0))
        return NULL;
    return arena_format(arena, ",upperdir=%s,workdir=%s," UPPER_LAYER_OPTIONS, files, work);
}
