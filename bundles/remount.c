#include "bundles/remount.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bundles/stage.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/mounts.h"
#include "runtime/base/sockets.h"

/*
 * Returns where the views are mounted in the runtime's namespace. crun lets nothing propagate into the root that it is
 * given, so on Linux each view is a separate mount of the bundle. gVisor keeps such mounts as they were at its start,
 * but does see new mounts in its root.
 */
static const char *views_directory(const struct backend *backend)
{
    return backend->kernel != KERNEL_USERSPACE ? STAGE_MOUNT_POINTS : STAGE_ROOTFS;
}

int remount_prepare(struct arena *arena, const struct views *views, struct config *config, struct error *err)
{
    const struct launch *launch = config->launch;
    const struct backend *backend = launch->class->backend;
    for (const struct view *view = views->items; view < views->items + views->count; view++) {
        if (!view->from_policy || view->nested)
            continue;
        /* This makes an empty shared mount, on top of which each job's view is mounted. */
        const char *point = arena_format(arena, "%s%s", views_directory(backend), view->path);
        if (mount(arena_format(arena, STAGE_MOUNT_POINTS "%s", view->path), point, NULL, MS_BIND, NULL) < 0 ||
            mount(NULL, point, NULL, MS_BIND | MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV, NULL) < 0 ||
            mount(NULL, point, NULL, MS_SHARED, NULL) < 0)
            return fail_errno(err, "cannot make the mount point %.300s", view->path);
        if (backend->kernel == KERNEL_USERSPACE)
            continue;
        struct config_mount *mount = ARENA_PUSH(arena, config->mounts, config->mount_count);
        *mount = (struct config_mount){.path = view->path, .type = "bind", .source = point};
        for (const char *const *option = KEYS("bind", "rslave", "ro", "nosuid", "nodev"); *option; option++)
            names_add(arena, &mount->options, *option);
    }
    AUTO_CLOSE int own = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
    if (own < 0 || send_with_fds(launch->backend_fd, &(char){NOTICE_MOUNT_NAMESPACE}, 1, &own, 1) < 0)
        return fail_errno(err, "cannot pass on the runtime's mount namespace");
    return 0;
}

/* The empty mount is all that is there before the first job, and after a failure. */
static bool has_view(int parent, const char *name, bool *is_mount_point)
{
    struct statx top, stage;
    /* AT_STATX_DONT_SYNC, because the old source may no longer exist on its file server. */
    *is_mount_point = statx(parent, name, AT_SYMLINK_NOFOLLOW | AT_STATX_DONT_SYNC, 0, &top) == 0 &&
                      (top.stx_attributes & STATX_ATTR_MOUNT_ROOT);
    return *is_mount_point && (statx(AT_FDCWD, STAGE_PATH, 0, 0, &stage) < 0 ||
                               top.stx_dev_major != stage.stx_dev_major || top.stx_dev_minor != stage.stx_dev_minor);
}

/* With a writable root, the job may have moved the mount point or put a symlink in its path. */
static int replace_view(int directory, const struct view *view, int new_view, unsigned to_remove, struct error *err)
{
    const char *name = basename(view->path);
    AUTO_CLOSE int parent = open_parent_beneath(directory, view->path + 1, 0);
    bool is_mount_point = false;
    while (parent >= 0 && has_view(parent, name, &is_mount_point) && to_remove-- > 0)
        if (fchdir(parent) < 0 || umount2(name, MNT_DETACH | UMOUNT_NOFOLLOW) < 0)
            return fail_errno(err, "cannot unmount %.300s", view->path);
    if (!is_mount_point)
        return 0;
    if (mount_attach(new_view, parent, name) < 0)
        return fail(err, ERROR_SYSTEM, "cannot show %.300s to the job: %s; in a session it must stay a %s",
                    view->source, strerror(errno), view->is_directory ? "file" : "directory");
    return 0;
}

/*
 * The views are made in a copy of the host's mount namespace, as at the start, because the runtime's namespace hides
 * some of the host's mounts.
 */
static int remount(int mount_namespace, const struct backend *backend, const struct sandbox_plan *plan,
                   unsigned to_remove, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct mount_table mounts;
    struct views views;
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
        return fail_errno(err, "cannot set up a private mount namespace");
    if (mount_table_read(&arena, &mounts, err) < 0 || views_list_mounts(&arena, plan, &mounts, &views, err) < 0 ||
        stage_views_only(&arena, &views, err) < 0)
        return -1;
    int *new_view = arena_alloc(&arena, views.count, sizeof(*new_view));
    for (size_t i = 0; i < views.count; i++) {
        AUTO_CLOSE int view = open(arena_format(&arena, STAGE_ROOTFS "%s", views.items[i].path), O_PATH | O_CLOEXEC);
        if (!views.items[i].nested && (new_view[i] = mount_copy(view)) < 0)
            return fail_errno(err, "cannot show %.300s to the job", views.items[i].source);
    }
    AUTO_CLOSE int directory =
        setns(mount_namespace, CLONE_NEWNS) < 0 ? -1 : open(views_directory(backend), O_PATH | O_CLOEXEC);
    if (directory < 0)
        return fail_errno(err, "cannot reach the sandbox's mounts");
    for (size_t i = 0; i < views.count; i++)
        if (!views.items[i].nested && replace_view(directory, &views.items[i], new_view[i], to_remove, err) < 0)
            return -1;
    return 0;
}

int remount_views(int mount_namespace, const struct backend *backend, const struct sandbox_plan *plan,
                  unsigned to_remove, int64_t deadline, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot make a pipe");
    AUTO_CLOSE int report = ends[0];
    pid_t child = fork();
    if (child == 0) {
        struct error outcome = {0};
        umask(022);
        _exit(remount(mount_namespace, backend, plan, to_remove, &outcome) < 0 &&
              write_all(ends[1], &outcome, sizeof(outcome)) == 0);
    }
    close_fd(&ends[1]);
    if (child < 0)
        return fail_errno(err, "cannot start a process");
    int status = 0;
    bool answered = TEMP_FAILURE_RETRY(poll(&(struct pollfd){report, POLLIN, 0}, 1, clock_ms_until(deadline))) > 0;
    if (!answered)
        kill(child, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child, &status, answered ? 0 : WNOHANG));
    if (answered && read(report, err, sizeof(*err)) == (ssize_t)sizeof(*err))
        return -1;
    if (!answered || status != 0)
        return fail(err, ERROR_SYSTEM,
                    "the role's mounts could not be renewed in time; check that their file systems answer");
    return 0;
}
