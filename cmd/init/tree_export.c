#include "cmd/init/tree_export.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "cmd/init/identity.h"
#include "runtime/base/files.h"
#include "runtime/base/tar.h"
#include "runtime/base/tree_walk.h"

struct linked_file {
    ino_t inode;
    const char *path;
};

struct tree_export {
    struct operation operation;
    uint32_t channel;
    struct arena arena;
    const char *path;
    struct tree_walk walk;
    struct linked_file *linked; /* those with several names */
    size_t linked_count;
    struct buffer unsent;
    bool has_begun, has_ended;
    int fd; /* of the file that is being sent */
    uint64_t left;
};

/* Returns the path under which the present file has been sent already, or NULL. */
static const char *find_earlier_name(struct tree_export *export)
{
    const struct tree_walk *walk = &export->walk;
    if (walk->status.st_nlink < 2)
        return NULL;
    for (size_t i = 0; i < export->linked_count; i++)
        if (export->linked[i].inode == walk->status.st_ino)
            return export->linked[i].path;
    *ARENA_PUSH(&export->arena, export->linked, export->linked_count) =
        (struct linked_file){.inode = walk->status.st_ino, .path = arena_string(&export->arena, walk->path.data)};
    return NULL;
}

/* A socket is left out, since nothing can listen on it any more. */
static int add_entry(struct tree_export *export)
{
    struct tree_walk *walk = &export->walk;
    struct tar_entry entry = {.path = walk->path.data, .attributes = attributes_of(&walk->status)};
    char target[PATH_MAX] = "";
    int outcome = 0;
    if (S_ISSOCK(walk->status.st_mode))
        return 0;
    if (S_ISDIR(walk->status.st_mode)) {
        entry.type = TAR_DIRECTORY;
        outcome = tree_walk_enter(walk);
    } else if (S_ISLNK(walk->status.st_mode)) {
        entry.type = TAR_SYMLINK;
        entry.link = target;
        outcome = readlinkat(walk->dir, walk->name, target, sizeof(target) - 1) < 0 ? -1 : 0;
    } else if (!S_ISREG(walk->status.st_mode)) {
        errno = ENOTSUP;
        outcome = -1;
    } else if ((entry.link = find_earlier_name(export))) {
        entry.type = TAR_HARD_LINK;
    } else {
        export->left = entry.size = (uint64_t)walk->status.st_size;
        outcome = export->fd = openat(walk->dir, walk->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    }
    tar_append_header(&export->unsent, &entry);
    return outcome < 0 ? -1 : 0;
}

static int add_contents(struct tree_export *export)
{
    size_t wanted = MIN(export->left, FRAME_CHUNK_BYTES);
    if (read_fully(export->fd, buffer_reserve(&export->unsent, wanted), wanted) < 0)
        return -1;
    buffer_commit(&export->unsent, wanted);
    if ((export->left -= wanted) == 0) {
        tar_append_padding(&export->unsent, (uint64_t) export->walk.status.st_size);
        close_fd(&export->fd);
    }
    return 0;
}

static int add_more(struct tree_export *export)
{
    if (!export->has_begun) {
        export->has_begun = true;
        return tree_walk_begin(&export->walk, AT_FDCWD, export->path, "");
    }
    if (export->fd >= 0)
        return add_contents(export);
    enum walk_step step = tree_walk_next(&export->walk);
    if ((export->has_ended = step == WALK_DONE))
        tar_append_end(&export->unsent);
    if (step == WALK_ENTRY)
        return add_entry(export);
    return step == WALK_FAILED ? -1 : 0;
}

static void finish(struct tree_export *export, int cause)
{
    const char *reason = cause == ENOTSUP ? "it is a FIFO" : strerror(cause);
    link_close(
        &init.link, export->channel, cause,
        cause ? arena_format(&export->arena, "%.300s/%.300s: %s", export->path, buffer_text(&export->walk.path), reason)
              : NULL);
    operation_finish(&export->operation);
    tree_walk_free(&export->walk);
    close_fd(&export->fd);
    buffer_free(&export->unsent);
    arena_free(&export->arena);
    free(export);
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    (void)ready;
    struct tree_export *export = OWNER_OF(operation, struct tree_export, operation);
    struct buffer *unsent = &export->unsent;
    int cause = 0;
    identity_use_job_user();
    while (!cause && (unsent->length || !export->has_ended) && link_wants_data(&init.link, export->channel)) {
        if (unsent->length < FRAME_CHUNK_BYTES && !export->has_ended) {
            cause = add_more(export) < 0 ? errno : 0;
            continue;
        }
        size_t length = MIN(unsent->length, FRAME_CHUNK_BYTES);
        link_send(&init.link, (struct frame){FRAME_DATA, export->channel, .body = unsent->data, .length = length});
        buffer_drop_front(unsent, length);
    }
    identity_use_own();
    if (cause || (export->has_ended && !unsent->length))
        finish(export, cause);
}

static bool take_frame(struct operation *operation, const struct frame *frame)
{
    if (frame->kind == FRAME_RESET)
        finish(OWNER_OF(operation, struct tree_export, operation), ECANCELED);
    return true;
}

struct operation *tree_export_open(uint32_t channel, const char *path)
{
    struct tree_export *export = xcalloc(1, sizeof(*export));
    *export = (struct tree_export){.operation = {advance, take_frame}, .channel = channel, .fd = -1};
    export->path = arena_string(&export->arena, path);
    return &export->operation;
}
