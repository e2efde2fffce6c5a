#include "bundles/guest.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bundles/limit_files.h"
#include "bundles/stage.h"
#include "runtime/base/files.h"

#define UNREADABLE_FILE STAGE_PATH "/closed"

/*
 * The file server runs as root, and a guest has no user namespace, so the job could read the files of the host's uid
 * 1000. But an overlay reads with the permissions of whoever mounted it. Mounted under an id that owns nothing, it
 * gives even a hostile guest kernel only what everyone may read.
 */
static int mount_as_unprivileged(struct arena *arena, const struct launch *launch, const struct guest_views *shared,
                                 size_t index, struct error *err)
{
    const struct view *view = &shared->views->items[index];
    struct stat status;
    int source = shared->sources[index];
    /* Kata's agent opens a file's mount point for writing, but this mount point is inside a read-only view. */
    if (!view->is_directory && view->nested)
        return fail(err, ERROR_UNSUPPORTED,
                    "Kata cannot show the file that is mounted at %.300s; unmount it, or use another mount or image",
                    view->source);
    if (!view->is_directory) {
        bool readable = fstat(source, &status) == 0 && (status.st_mode & S_IROTH);
        AUTO_CLOSE int closed = readable ? -1 : open(UNREADABLE_FILE, O_RDONLY | O_CREAT | O_CLOEXEC, 0);
        return shared->mount(arena, shared->rootfs, view, readable ? source : closed, err);
    }
    setfsgid(launch->first_host_id);
    setfsuid(launch->first_host_id);
    int outcome = shared->mount(arena, shared->rootfs, view, source, err);
    setfsuid(0);
    setfsgid(0);
    return outcome;
}

/*
 * Kata's runtime-rs does not share a source that has /proc/ or /sys/ anywhere in its path, so each source is given as a
 * symlink with a harmless name.
 */
static int link_source(struct arena *arena, const char *name, const char *target, struct error *err)
{
    if (symlink(target, arena_format(arena, STAGE_PATH "/%s", name)) < 0)
        return fail_errno(err, "cannot name %.300s for the guest", target);
    return 0;
}

int guest_share(struct arena *arena, const struct launch *launch, const struct guest_views *shared,
                struct config *config, struct error *err)
{
    if (setgroups(0, NULL) < 0)
        return fail_errno(err, "cannot leave the caller's groups");
    if (link_source(arena, LIMIT_FILES_NAME "-proc", LIMIT_FILES_NAME "/proc", err) < 0 ||
        link_source(arena, LIMIT_FILES_NAME "-sys", LIMIT_FILES_NAME "/sys", err) < 0)
        return -1;
    /* Kata shares a directory without the mounts inside it, so each view is a separate mount in config.json. */
    for (size_t i = 0; i < shared->views->count; i++) {
        const char *path = shared->views->items[i].path, *name = arena_format(arena, "view-%zu", i);
        if (mount_as_unprivileged(arena, launch, shared, i, err) < 0 ||
            link_source(arena, name, arena_format(arena, "rootfs%s", path), err) < 0)
            return -1;
        struct config_mount *mount = ARENA_PUSH(arena, config->mounts, config->mount_count);
        *mount =
            (struct config_mount){.path = path, .type = "bind", .source = arena_format(arena, STAGE_ALIAS "/%s", name)};
        for (const char *const *option = KEYS("rbind", "ro", "nosuid", "nodev"); *option; option++)
            names_add(arena, &mount->options, *option);
    }
    return 0;
}
