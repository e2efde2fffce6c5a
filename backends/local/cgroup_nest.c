#include "backends/local/cgroup_nest.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/local/cgroup.h"
#include "runtime/base/files.h"
#include "runtime/base/mounts.h"

/* runc will not start without `devices`, and kills through `freezer`. */
static const char *const v1_controllers[] = {"memory", "pids", "cpu", "cpuacct", "devices", "freezer"};

static int nest_v2(const char *path, struct error *err)
{
    AUTO_CLOSE int leaf = cgroup_make_leaf(CGROUP_ROOT, path, err);
    if (leaf < 0)
        return -1;
    /* Kata asks for cpuset even when it pins nothing. */
    if (cgroup_write(leaf, "../cgroup.subtree_control", "+cpuset") < 0 &&
        cgroup_write(leaf, "../../cgroup.subtree_control", "+cpuset") == 0)
        cgroup_write(leaf, "../cgroup.subtree_control", "+cpuset");
    /* A cgroup can enable controllers for its children only once it has no process of its own. */
    AUTO_CLOSE int copy = mount_copy(leaf);
    if (copy < 0 || unshare(CLONE_NEWCGROUP) < 0 || mkdirat(leaf, "shim", 0755) < 0 ||
        cgroup_write(leaf, "shim/cgroup.procs", "0") < 0 || umount2(CGROUP_ROOT, MNT_DETACH) < 0 ||
        mount_attach(copy, AT_FDCWD, CGROUP_ROOT) < 0)
        return fail_errno(err, "cannot give the shim a cgroup tree of its own");
    return 0;
}

/* The copies are closed when the caller executes or exits. */
static int nest_v1(const struct mount_table *mounts, const char *path, struct error *err)
{
    AUTO_FREE char *plain = xformat(CGROUP_PLAIN_PARENT "%s", strrchr(path, '/'));
    int copies[COUNT_OF(v1_controllers)];
    for (size_t i = 0; i < COUNT_OF(v1_controllers); i++) {
        const char *root = cgroup_v1_root(mounts, v1_controllers[i], err);
        /* systemd leaves the freezer's hierarchy alone, so it has no cgroup for a unit there. */
        bool is_freezer = strcmp(v1_controllers[i], "freezer") == 0;
        AUTO_CLOSE int leaf = root ? cgroup_make_leaf(root, is_freezer ? plain : path, err) : -1;
        if (leaf < 0)
            return -1;
        if (cgroup_write(leaf, "tasks", "0") < 0 || (copies[i] = mount_copy(leaf)) < 0)
            return fail_errno(err, "cannot join the sandbox's %s cgroup", v1_controllers[i]);
    }
    if (unshare(CLONE_NEWCGROUP) < 0 || umount2(CGROUP_ROOT, MNT_DETACH) < 0 ||
        mount("tmpfs", CGROUP_ROOT, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=755") < 0)
        return fail_errno(err, "cannot give the shim a cgroup tree of its own");
    for (size_t i = 0; i < COUNT_OF(v1_controllers); i++) {
        AUTO_FREE char *point = xformat(CGROUP_ROOT "/%s", v1_controllers[i]);
        if (mkdir(point, 0755) < 0 || mount_attach(copies[i], AT_FDCWD, point) < 0)
            return fail_errno(err, "cannot mount %s for the shim", point);
    }
    return 0;
}

int cgroup_nest(const struct mount_table *mounts, const char *path, struct error *err)
{
    return cgroups_are_unified(mounts) ? nest_v2(path, err) : nest_v1(mounts, path, err);
}
