#include "cmd/runtier/local_tree.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "cmd/runtier/verbs.h"
#include "runtime/base/files.h"

enum { PIECE_BYTES = 128 * 1024 };

static int fail_to_read(const struct local_tree *tree, enum error_code code, const char *why, struct error *err)
{
    const char *beneath = buffer_text(&tree->walk.path);
    return fail(err, code, "cannot read %.300s%s%.300s: %s", tree->path, *beneath ? "/" : "", beneath, why);
}

static int fail_with_errno(const struct local_tree *tree, struct error *err)
{
    return fail_to_read(tree, ERROR_INVALID_REQUEST, strerror(errno), err);
}

static int open_file(struct local_tree *tree, int dir, const char *name, int flags, struct error *err)
{
    tree->fd = openat(dir, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags);
    if (tree->fd < 0 || fstat(tree->fd, &tree->status) < 0)
        return fail_with_errno(tree, err);
    tree->left = (uint64_t)tree->status.st_size;
    return 0;
}

int local_tree_open(struct local_tree *tree, const char *path, struct error *err)
{
    *tree = (struct local_tree){.path = path, .fd = -1};
    if (stat(path, &tree->top) < 0)
        return fail_with_errno(tree, err);
    if (S_ISREG(tree->top.st_mode))
        return open_file(tree, AT_FDCWD, path, 0, err);
    if (!S_ISDIR(tree->top.st_mode))
        return fail_to_read(tree, ERROR_INVALID_REQUEST, "it is neither a regular file nor a directory", err);
    AUTO_FREE char *inside = xformat("%s/.", path);
    return tree_walk_begin(&tree->walk, AT_FDCWD, inside, "") < 0 ? fail_with_errno(tree, err) : 0;
}

static int add_contents(struct local_tree *tree, struct buffer *out, struct error *err)
{
    size_t wanted = MIN(tree->left, PIECE_BYTES);
    ssize_t got = wanted ? TEMP_FAILURE_RETRY(read(tree->fd, buffer_reserve(out, wanted), wanted)) : 0;
    struct stat now;
    if (got < 0 || fstat(tree->fd, &now) < 0)
        return fail_with_errno(tree, err);
    if ((wanted && got == 0) || now.st_size != tree->status.st_size ||
        attributes_of(&now).mtime_ns != attributes_of(&tree->status).mtime_ns)
        return fail_to_read(tree, ERROR_FILE_CHANGED, "it changed while it was being read", err);
    if (got)
        buffer_commit(out, (size_t)got);
    tree->bytes += (uint64_t)got;
    tree->left -= (uint64_t)got;
    if (tree->left)
        return 0;
    close_fd(&tree->fd);
    tree->has_ended = S_ISREG(tree->top.st_mode);
    tar_append_padding(out, tree->has_ended ? 0 : (uint64_t)now.st_size);
    return 0;
}

static int add_entry(struct local_tree *tree, struct buffer *out, struct error *err)
{
    struct tree_walk *walk = &tree->walk;
    struct tar_entry entry = {.path = walk->path.data, .attributes = attributes_of(&walk->status)};
    char target[PATH_MAX] = "";
    if (S_ISDIR(walk->status.st_mode)) {
        entry.type = TAR_DIRECTORY;
        if (tree_walk_enter(walk) < 0)
            return fail_with_errno(tree, err);
    } else if (S_ISLNK(walk->status.st_mode)) {
        entry.type = TAR_SYMLINK;
        entry.link = target;
        if (readlinkat(walk->dir, walk->name, target, sizeof(target) - 1) < 0)
            return fail_with_errno(tree, err);
    } else if (S_ISREG(walk->status.st_mode)) {
        if (open_file(tree, walk->dir, walk->name, O_NOFOLLOW, err) < 0)
            return -1;
        entry.size = tree->left;
    } else {
        say("not copied (special): %s", walk->path.data);
        tree->skipped++;
        return 0;
    }
    tar_append_header(out, &entry);
    return 0;
}

static int add_next(struct local_tree *tree, struct buffer *out, struct error *err)
{
    if (tree->fd >= 0)
        return add_contents(tree, out, err);
    if (!tree->has_begun) {
        tree->has_begun = true;
        tar_append_header(
            out, &(struct tar_entry){.type = TAR_DIRECTORY, .path = "./", .attributes = attributes_of(&tree->top)});
    }
    enum walk_step step = tree_walk_next(&tree->walk);
    if (step == WALK_FAILED)
        return fail_with_errno(tree, err);
    if ((tree->has_ended = step == WALK_DONE))
        tar_append_end(out);
    return step == WALK_ENTRY ? add_entry(tree, out, err) : 0;
}

int local_tree_read(void *context, struct buffer *out, struct error *err)
{
    struct local_tree *tree = context;
    while (!tree->has_ended && out->length < PIECE_BYTES)
        if (add_next(tree, out, err) < 0)
            return -1;
    return 0;
}

void local_tree_close(struct local_tree *tree)
{
    close_fd(&tree->fd);
    tree_walk_free(&tree->walk);
}
