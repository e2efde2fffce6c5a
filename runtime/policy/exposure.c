#include "runtime/policy/exposure.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/base/path.h"

/* A location on a file system, which is the same through whichever mount it is reached. */
struct location {
    const char *device, *path;
    const char *shown_by; /* for a visible location: the host path that exposes it */
};

struct exposure_scan {
    struct arena arena;
    const struct mount_table *mounts;
    struct location *visible;
    size_t count;
};

/* A path that does not exist yet gets the location at which it would be created. */
static int locate(struct exposure_scan *scan, const char *path, struct location *location)
{
    const char *missing = "";
    AUTO_FREE char *real = NULL;
    for (char *existing = arena_string(&scan->arena, path); !(real = realpath(*existing ? existing : ".", NULL));) {
        char *slash = strrchr(existing, '/');
        if (errno != ENOENT || !*existing || strcmp(existing, "/") == 0)
            return -1;
        missing = path + (slash ? slash - existing : 0);
        *(slash ? slash + (slash == existing) : existing) = '\0';
    }
    const struct mount_entry *mount = mount_table_find(scan->mounts, real);
    /* In a chroot the table lacks the mount that holds the root. */
    if (!mount && errno != ENODEV)
        return -1;
    const char *inner = mount ? arena_format(&scan->arena, "%s/%s", mount->root, path_after(real, mount->point)) : real;
    *location = (struct location){.device = mount ? mount->device : "",
                                  .path = path_clean(&scan->arena, arena_format(&scan->arena, "%s/%s", inner, missing)),
                                  .shown_by = path};
    return 0;
}

static int add_source(struct exposure_scan *scan, const char *source, struct error *err)
{
    AUTO_FREE char *real = realpath(source, NULL);
    struct stat status;
    if (!real || stat(real, &status) < 0 ||
        locate(scan, source, ARENA_PUSH(&scan->arena, scan->visible, scan->count)) < 0)
        return fail_errno(err, "cannot show %.300s to the job", source);
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return fail(err, ERROR_PATH_EXPOSED,
                    "%.300s is a socket, FIFO or device, through which a job could reach the host; mount only "
                    "directories and regular files",
                    source);
    for (size_t i = 0; i < scan->mounts->count; i++) {
        const struct mount_entry *mount = &scan->mounts->entries[i];
        if (path_is_within(mount->point, real) && mount_is_visible(scan->mounts, mount))
            *ARENA_PUSH(&scan->arena, scan->visible, scan->count) =
                (struct location){.device = mount->device, .path = mount->root, .shown_by = source};
    }
    return 0;
}

static int check_hidden(struct exposure_scan *scan, const char *what, const char *path, struct error *err)
{
    struct location hidden;
    /* A path with no location, such as a policy read from a pipe, cannot be seen by a job either. */
    if (!path || locate(scan, path, &hidden) < 0)
        return 0;
    for (size_t i = 0; i < scan->count; i++) {
        const struct location *seen = &scan->visible[i];
        if (strcmp(seen->device, hidden.device) == 0 &&
            (path_is_within(hidden.path, seen->path) || path_is_within(seen->path, hidden.path)))
            return fail(err, ERROR_PATH_EXPOSED,
                        "a job could see %s %.300s, because it is shown %.300s; move one of them", what, path,
                        seen->shown_by);
    }
    return 0;
}

static int scan_role(struct exposure_scan *scan, const struct policy *policy, const struct role *role,
                     const char *state_path, struct error *err)
{
    if (add_source(scan, "/usr", err) < 0)
        return -1;
    for (size_t i = 0; i < role->mounts.count; i++)
        if (add_source(scan, role->mounts.items[i].source, err) < 0)
            return fail_within(err, "%smounts[%zu]", role->settings.place, i);
    for (size_t i = 0; i < policy->secret_names.count; i++)
        if (check_hidden(scan, "the secret", policy->secrets[i].source.file, err) < 0)
            return -1;
    for (size_t i = 0; i < policy->class_names.count; i++)
        if (check_hidden(scan, "the kubeconfig", policy->classes[i].cluster.kubeconfig, err) < 0)
            return -1;
    if (check_hidden(scan, "the secret", policy->egress.proxy_credentials.file, err) < 0 ||
        check_hidden(scan, "the policy", policy->path, err) < 0)
        return -1;
    for (size_t i = 1; i < policy->file_count; i++)
        if (check_hidden(scan, "the policy", policy->files[i].path, err) < 0)
            return -1;
    return check_hidden(scan, "the state directory", state_path, err);
}

int exposure_check(const struct policy *policy, const struct role *role, const char *state_path,
                   const struct mount_table *mounts, struct error *err)
{
    struct exposure_scan scan = {.mounts = mounts};
    int outcome = scan_role(&scan, policy, role, state_path, err);
    arena_free(&scan.arena);
    return outcome;
}
