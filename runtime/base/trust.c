#include "runtime/base/trust.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/mount_table.h"
#include "runtime/base/user.h"

/* This is true for runtier without root, and under rootless Podman. */
static bool in_user_namespace(void)
{
    char map[64] = "";
    return read_line_file(AT_FDCWD, "/proc/self/uid_map", map, sizeof(map)) == 0 && !strstr(map, " 4294967295");
}

static bool is_ours(uint32_t id, uint32_t own, const char *sudo_variable)
{
    const char *sudoer = getenv(sudo_variable);
    /* In a user namespace the host's root is not mapped, so its files appear to belong to the overflow id. */
    return id == 0 || id == own || (sudoer && *sudoer && strtoul(sudoer, NULL, 10) == id) ||
           (id == OVERFLOW_ID && in_user_namespace());
}

static bool is_read_only(const char *path)
{
    struct statvfs mount;
    return statvfs(path, &mount) == 0 && (mount.f_flag & ST_RDONLY);
}

/*
 * The kubelet gives the top of a ConfigMap, a Secret and an emptyDir the mode 777, and keeps the node's users out by a
 * directory above it. The first two are known by the link that it swaps to update them. Being read-only is not enough,
 * since other users may have the same directory through another mount.
 */
static bool is_kubelet_volume(const char *path)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct mount_table mounts;
    struct stat link;
    if (is_read_only(path) && lstat(arena_format(&arena, "%s/..data", path), &link) == 0)
        return S_ISLNK(link.st_mode) && link.st_uid == 0;
    const struct mount_entry *mount =
        mount_table_read(&arena, &mounts, &(struct error){0}) < 0 ? NULL : mount_table_find(&mounts, path);
    return mount && strcmp(mount->point, path) == 0 && strstr(mount->root, "/volumes/kubernetes.io~empty-dir/");
}

static const char *advice_for(const char *path, const struct stat *status)
{
    if (S_ISDIR(status->st_mode) && (status->st_mode & S_ISVTX))
        return "use a directory inside it, or run chmod go-w on it";
    return is_read_only(path) ? "run chmod go-w on what is mounted there, or lower the volume's defaultMode"
                              : "run chmod go-w on it";
}

static int check_one(const char *path, const char *whole, struct error *err)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return 0;
    /* In a sticky directory, such as /tmp, others can add entries but not replace ours. */
    bool modes_count = !S_ISLNK(status.st_mode) &&
                       !(S_ISDIR(status.st_mode) && (status.st_mode & S_ISVTX) && strcmp(path, whole) != 0);
    bool by_group = (status.st_mode & S_IWGRP) && !is_ours(status.st_gid, getegid(), "SUDO_GID");
    if (!is_ours(status.st_uid, geteuid(), "SUDO_UID"))
        return fail(err, ERROR_SYSTEM, "another user can write to %.300s, as the owner (uid %u); give it to root", path,
                    status.st_uid);
    if (modes_count && (by_group || (status.st_mode & S_IWOTH)) &&
        !(S_ISDIR(status.st_mode) && is_kubelet_volume(path)))
        return fail(err, ERROR_SYSTEM, "another user can write to %.300s; %s", path, advice_for(path, &status));
    return 0;
}

static int check_with_parents(const char *path, struct error *err)
{
    AUTO_FREE char *part = xformat("%s", path);
    for (char *slash; *part; *slash = '\0') {
        if (check_one(part, path, err) < 0)
            return -1;
        if (!(slash = strrchr(part, '/')))
            break;
    }
    return 0;
}

int check_not_writable_by_others(const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) < 0 || (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)))
        return 0;
    AUTO_FREE char *real = realpath(path, NULL);
    if (real && check_with_parents(real, err) < 0)
        return -1;
    return real && strcmp(real, path) == 0 ? 0 : check_with_parents(path, err);
}
