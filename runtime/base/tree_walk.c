#include "runtime/base/tree_walk.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "runtime/base/files.h"

/* With O_DIRECTORY, gVisor of 2022 follows a link in spite of O_NOFOLLOW, unless there is O_PATH too. */
int open_directory_nofollow(int dir, const char *name)
{
    AUTO_CLOSE int found = openat(dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return found < 0 ? -1 : openat(found, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static int enter(struct tree_walk *walk, int dir, const char *name)
{
    errno = ENAMETOOLONG;
    if (walk->depth == TREE_DEPTH_MAX)
        return -1;
    AUTO_CLOSE int fd = open_directory_nofollow(dir, name);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing)
        return -1;
    take_fd(&fd);
    walk->levels[walk->depth].listing = listing;
    walk->levels[walk->depth++].path_length = walk->path.length;
    return 0;
}

int tree_walk_begin(struct tree_walk *walk, int dir, const char *name, const char *prefix)
{
    tree_walk_free(walk);
    buffer_reserve(&walk->path, 0);
    buffer_add(&walk->path, prefix);
    return enter(walk, dir, name);
}

int tree_walk_enter(struct tree_walk *walk)
{
    return enter(walk, walk->dir, walk->name);
}

static enum walk_step leave(struct tree_walk *walk)
{
    closedir(walk->levels[--walk->depth].listing);
    if (walk->depth == 0)
        return WALK_DONE;
    walk->dir = dirfd(walk->levels[walk->depth - 1].listing);
    walk->name = basename(walk->path.data);
    return WALK_LEFT;
}

enum walk_step tree_walk_next(struct tree_walk *walk)
{
    while (walk->depth) {
        DIR *listing = walk->levels[walk->depth - 1].listing;
        buffer_truncate(&walk->path, walk->levels[walk->depth - 1].path_length);
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry)
            return errno && errno != ENOENT ? WALK_FAILED : leave(walk);
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        errno = ENAMETOOLONG;
        if (walk->path.length + 1 + strlen(entry->d_name) > TREE_PATH_MAX)
            return WALK_FAILED;
        buffer_add(&walk->path, walk->path.length ? "/" : "");
        buffer_add(&walk->path, entry->d_name);
        walk->dir = dirfd(listing);
        walk->name = basename(walk->path.data);
        if (fstatat(walk->dir, walk->name, &walk->status, AT_SYMLINK_NOFOLLOW) == 0)
            return WALK_ENTRY;
        if (errno != ENOENT)
            return WALK_FAILED;
    }
    return WALK_DONE;
}

void tree_walk_free(struct tree_walk *walk)
{
    while (walk->depth)
        closedir(walk->levels[--walk->depth].listing);
    buffer_free(&walk->path);
}
