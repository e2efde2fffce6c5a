#include "runtime/base/trust.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/files.h"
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
    if (modes_count && (by_group || (status.st_mode & S_IWOTH)))
        return fail(err, ERROR_SYSTEM, "another user can write to %.300s; run chmod go-w on it", path);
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
