#include "bundles/views.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bundles/config.h"
#include "runtime/base/files.h"
#include "runtime/base/path.h"

static int add_view(struct arena *arena, struct view view, const struct mount_entry *mount, struct views *views,
                    struct error *err)
{
    struct stat status;
    if (stat(view.source, &status) < 0)
        return fail_errno(err, "cannot show %.300s to the job", view.source);
    /* A socket or device that is mounted inside a source is left out, so the job sees the file beneath that mount. */
    if (view.nested && !S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return 0;
    view.is_directory = S_ISDIR(status.st_mode);
    view.no_exec = mount && mount_option_is_set(mount->options, "noexec");
    *ARENA_PUSH(arena, views->items, views->count) = view;
    return 0;
}

static int compare_views(const void *left, const void *right)
{
    return strcmp(((const struct view *)left)->path, ((const struct view *)right)->path);
}

static int add_tree(struct arena *arena, const struct host_mount *wanted, bool from_policy,
                    const struct mount_table *mounts, struct views *views, struct error *err)
{
    AUTO_FREE char *real = realpath(wanted->source, NULL);
    if (!real)
        return fail_errno(err, "cannot show %.300s to the job", wanted->source);
    struct view outer = {.source = arena_string(arena, real), .path = wanted->path, .from_policy = from_policy};
    size_t first = views->count;
    if (add_view(arena, outer, mount_table_find(mounts, real), views, err) < 0)
        return -1;
    for (size_t i = 0; i < mounts->count; i++) {
        const struct mount_entry *mount = &mounts->entries[i];
        if (!path_is_within(mount->point, real) || strcmp(mount->point, real) == 0 || !mount_is_visible(mounts, mount))
            continue;
        struct view inner = {.source = mount->point,
                             .path = arena_format(arena, "%s%s", wanted->path, path_after(mount->point, real)),
                             .nested = true,
                             .from_policy = from_policy};
        if (add_view(arena, inner, mount, views, err) < 0)
            return -1;
    }
    qsort(views->items + first, views->count - first, sizeof(*views->items), compare_views);
    return 0;
}

static int add_mounts(struct arena *arena, const struct sandbox_plan *plan, const struct mount_table *mounts,
                      struct views *views, struct error *err)
{
    for (size_t i = 0; i < plan->role->mounts.count; i++)
        if (add_tree(arena, &plan->role->mounts.items[i], true, mounts, views, err) < 0)
            return -1;
    return 0;
}

int views_list(struct arena *arena, const struct sandbox_plan *plan, const struct mount_table *mounts,
               struct views *views, struct error *err)
{
    *views = (struct views){0};
    if (strcmp(plan->image, HOST_IMAGE) == 0 &&
        add_tree(arena, &(struct host_mount){"/usr", "/usr"}, false, mounts, views, err) < 0)
        return -1;
    return add_mounts(arena, plan, mounts, views, err);
}

int views_list_mounts(struct arena *arena, const struct sandbox_plan *plan, const struct mount_table *mounts,
                      struct views *views, struct error *err)
{
    *views = (struct views){0};
    return add_mounts(arena, plan, mounts, views, err);
}

struct digest views_fingerprint(const struct sandbox_plan *plan)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    for (size_t i = 0; i < plan->role->mounts.count; i++) {
        struct stat status = {0};
        stat(plan->role->mounts.items[i].source, &status);
        digest_add_piece(&hash, &status.st_dev, sizeof(status.st_dev));
        digest_add_piece(&hash, &status.st_ino, sizeof(status.st_ino));
    }
    return digest_finish(&hash);
}

/* The root of an exported bundle already holds the image, so whatever is at the path is replaced, never followed. */
static int make_mount_point(int dir, const char *path, bool is_directory, mode_t mode, struct error *err)
{
    const char *name = basename(path);
    AUTO_CLOSE int parent = open_parent_beneath(dir, path + 1, 0755);
    if (parent < 0)
        return fail_errno(err, "cannot make the mount point %.300s", path);
    if (remove_tree(parent, name) < 0)
        return fail_errno(err, "cannot make room for the mount point %.300s", path);
    return is_directory ? make_directories(parent, name, mode, err) : create_file(parent, name, 0644, NULL, 0, err);
}

int views_make_mount_points(int dir, const struct views *views, const char *home, struct error *err)
{
    if (home && make_mount_point(dir, home, true, 0755, err) < 0)
        return -1;
    for (const struct standard_mount *mount = standard_mounts; mount->path; mount++)
        if (!mount->nested && make_mount_point(dir, mount->path, !mount->is_file, mount->mode, err) < 0)
            return -1;
    for (size_t i = 0; i < views->count; i++)
        if (!views->items[i].nested &&
            make_mount_point(dir, views->items[i].path, views->items[i].is_directory, 0755, err) < 0)
            return -1;
    return 0;
}
