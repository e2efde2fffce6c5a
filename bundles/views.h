/*
 * Lists the views: the host's directories and files that a job sees. There is one view for each mounted file system, so
 * that each of them is made read-only.
 */
#pragma once

#include "runtime/base/digest.h"
#include "runtime/base/mount_table.h"
#include "runtime/policy/plan.h"

struct view {
    const char *source; /* on the host, without symlinks */
    const char *path;   /* in the sandbox */
    bool is_directory, no_exec;
    bool nested;      /* it lies inside an earlier view, which already has its mount point */
    bool from_policy; /* it is one of the role's `mounts`, not the host's /usr */
};

/* An outer view comes before those inside it. */
struct views {
    struct view *items;
    size_t count;
};

int views_list(struct arena *arena, const struct sandbox_plan *plan, const struct mount_table *mounts,
               struct views *views, struct error *err);
/* Lists only the views of the role's `mounts`. */
int views_list_mounts(struct arena *arena, const struct sandbox_plan *plan, const struct mount_table *mounts,
                      struct views *views, struct error *err);
/* Returns a digest that changes when the source of one of the role's `mounts` is replaced. */
struct digest views_fingerprint(const struct sandbox_plan *plan);
/* Makes, beneath `dir`, the mount points of the views and of the sandbox's own file systems. `home` may be NULL. */
int views_make_mount_points(int dir, const struct views *views, const char *home, struct error *err);
