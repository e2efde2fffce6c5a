#include "cmd/init/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "cmd/init/identity.h"
#include "runtime/base/files.h"
#include "runtime/base/path.h"

enum { LINKS_FOLLOWED_MAX = 40 };

/* Leaves `resolved` empty for the root. Returns an errno. */
static int resolve(struct arena *arena, const char *path, enum last_link last_link, struct buffer *resolved)
{
    char target[PATH_MAX];
    if (path[0] != '/' && !getcwd(target, sizeof(target)))
        return errno;
    char *rest = arena_format(arena, "%s/%s", path[0] == '/' ? "" : target, path);
    int followed = 0;
    buffer_reserve(resolved, 0);
    for (const char *name; (name = strsep(&rest, "/"));) {
        size_t parent_length = resolved->length;
        if (!*name || strcmp(name, ".") == 0)
            continue;
        if (strcmp(name, "..") == 0) {
            buffer_truncate(resolved, parent_length ? (size_t)(strrchr(resolved->data, '/') - resolved->data) : 0);
            continue;
        }
        buffer_format(resolved, "/%s", name);
        if (strcmp(resolved->data, "/proc") == 0)
            return EACCES;
        if (resolved->length >= PATH_MAX)
            return ENAMETOOLONG;
        bool is_kept = !rest && last_link == LAST_LINK_KEPT;
        ssize_t length = is_kept ? 0 : readlink(resolved->data, target, sizeof(target));
        if (length <= 0)
            continue;
        if (++followed > LINKS_FOLLOWED_MAX)
            return ELOOP;
        buffer_truncate(resolved, target[0] == '/' ? 0 : parent_length);
        rest = arena_format(arena, "%.*s%s%s", (int)length, target, rest ? "/" : "", rest ? rest : "");
    }
    return 0;
}

int path_locate(struct arena *arena, const char *path, enum last_link last_link, mode_t parents_mode,
                struct location *location)
{
    AUTO_BUFFER struct buffer resolved = {0};
    location->parent = -1;
    if ((errno = resolve(arena, path, last_link, &resolved)) != 0)
        return -1;
    location->path = resolved.length ? arena_string(arena, resolved.data) : "/";
    if (path_is_protected(location->path)) {
        errno = EACCES;
        return -1;
    }
    location->name = resolved.length ? basename(location->path) : ".";
    /* This follows no link, so a job gains nothing by making one meanwhile. */
    AUTO_CLOSE int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    location->parent = root < 0 ? -1 : open_parent_beneath(root, location->path + 1, parents_mode);
    return location->parent < 0 ? -1 : 0;
}

bool path_is_protected(const char *path)
{
    return identity_is_root() && (path_is_within(path, "/dev") || path_is_within(path, "/proc")) &&
           !path_is_within(path, "/dev/shm");
}

bool path_is_proc(const char *top, const char *beneath)
{
    return strcmp(top, "/") == 0 && strcmp(beneath, "proc") == 0;
}
