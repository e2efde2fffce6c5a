#include "cmd/oci/containers/join_sandbox.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/field.h"
#include "runtime/base/files.h"
#include "runtime/base/mount_table.h"
#include "runtime/base/path.h"

static void join_cgroup(struct arena *arena, const struct mount_table *mounts, const char *controller, const char *path)
{
    for (size_t i = 0; i < mounts->count; i++) {
        const struct mount_entry *entry = &mounts->entries[i];
        if (strcmp(entry->type, *controller ? "cgroup" : "cgroup2") != 0 || !path_is_within(path, entry->root) ||
            (*controller && !mount_option_is_set(entry->super_options, controller)))
            continue;
        /* On cgroup v1, a thread that moves itself through `tasks` avoids a kernel lock that takes about 10 ms. */
        const char *file = arena_format(arena, "%s/%s/%s", entry->point, path_after(path, entry->root),
                                        *controller ? "tasks" : "cgroup.procs");
        AUTO_CLOSE int members = open(file, O_WRONLY | O_CLOEXEC);
        if (members >= 0 && write_all(members, "0", 1) == 0)
            return;
    }
}

void join_cgroups_of(struct arena *arena, pid_t sandbox)
{
    AUTO_BUFFER struct buffer text = {0};
    struct mount_table mounts;
    struct error ignored;
    if (mount_table_read(arena, &mounts, &ignored) < 0 ||
        read_file(AT_FDCWD, arena_format(arena, "/proc/%d/cgroup", sandbox), 1 << 20, &text, &ignored) < 0)
        return;
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (line)
            join_cgroup(arena, &mounts, strsep(&controllers, ","), line);
    }
}

static int enter_empty_root(void)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("tmpfs", "/proc", "tmpfs", MS_RDONLY, NULL) < 0 || chdir("/proc") < 0)
        return -1;
    /* pivot_root fails when the root is an initramfs. */
    return syscall(SYS_pivot_root, ".", ".") == 0 ? umount2(".", MNT_DETACH) : chroot(".");
}

int join_namespaces_of(struct arena *arena, pid_t sandbox, struct error *err)
{
    for (const char *const *kind = KEYS("net", "ipc", "uts", "mnt"); *kind; kind++) {
        AUTO_CLOSE int target = open(arena_format(arena, "/proc/%d/ns/%s", sandbox, *kind), O_RDONLY | O_CLOEXEC);
        struct stat theirs, own;
        if (target < 0 || fstat(target, &theirs) < 0 || stat(arena_format(arena, "/proc/self/ns/%s", *kind), &own) < 0)
            return fail_errno(err, "cannot open the sandbox's %s namespace", *kind);
        /*
         * A hypervisor is in the host's mount namespace. The stand-in then gets an empty root, so that `podman cp` does
         * not mistake the host's files for the container's.
         */
        int outcome = 0;
        if (theirs.st_ino != own.st_ino)
            outcome = setns(target, 0);
        else if (strcmp(*kind, "mnt") == 0)
            outcome = enter_empty_root();
        if (outcome < 0)
            return fail_errno(err, "cannot enter the sandbox's %s namespace", *kind);
    }
    return 0;
}
