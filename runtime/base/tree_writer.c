#include "runtime/base/tree_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/path.h"

enum { TEMPORARY_NAMES_TRIED = 100 };

static int refuse(int cause)
{
    errno = cause;
    return -1;
}

static struct open_directory *innermost(struct tree_writer *writer)
{
    return &writer->levels[writer->depth - 1];
}

/* A directory of another user, such as /tmp, keeps its attributes, and so does a file system that has no modes. */
static int apply(const struct attributes *attributes, int fd)
{
    return attributes_apply(attributes, fd) < 0 && errno != EPERM && errno != EOPNOTSUPP && errno != EROFS ? -1 : 0;
}

static int leave(struct tree_writer *writer)
{
    struct open_directory *left = &writer->levels[--writer->depth];
    int outcome = apply(&left->attributes, left->fd);
    close_fd(&left->fd);
    buffer_truncate(&writer->path, writer->depth ? innermost(writer)->path_length : 0);
    return outcome;
}

/* Returns 1 if it has made the directory, and 0 if that was there. */
static int enter(struct tree_writer *writer, const char *name)
{
    if (writer->depth == TREE_DEPTH_MAX)
        return refuse(ENAMETOOLONG);
    int parent = innermost(writer)->fd;
    bool is_new = mkdirat(parent, name, 0777) == 0;
    int cause = errno, fd = open_directory_nofollow(parent, name);
    if (fd < 0 && errno == ENOENT && !is_new)
        return refuse(cause);
    if (fd < 0)
        return -1;
    buffer_format(&writer->path, "%s%s", writer->path.length ? "/" : "", name);
    writer->levels[writer->depth++] = (struct open_directory){.fd = fd, .path_length = writer->path.length};
    return is_new;
}

/* Makes that directory the innermost. Returns what `enter` does, for the last part of the path. */
static int move_to(struct tree_writer *writer, const char *path)
{
    int outcome = 0;
    while (writer->depth > 1 && !path_is_within(path, writer->path.data))
        if (leave(writer) < 0)
            return -1;
    char *rest = arena_string(&writer->arena, path + writer->path.length);
    for (const char *name; outcome >= 0 && (name = strsep(&rest, "/"));)
        if (*name)
            outcome = enter(writer, name);
    return outcome;
}

/* NULL if it is not a path beneath the top. As for tar, a leading slash counts for nothing. */
static char *path_beneath(struct tree_writer *writer, const char *path)
{
    char *clean = path_clean(&writer->arena, path + strspn(path, "/"));
    errno = strlen(clean) > TREE_PATH_MAX ? ENAMETOOLONG : EXDEV;
    return errno == ENAMETOOLONG || path_has_dot_dot(clean) ? NULL : clean;
}

static int begin_directory(struct tree_writer *writer, const char *path)
{
    struct stat old;
    int is_new = move_to(writer, path);
    if (is_new < 0)
        return -1;
    struct open_directory *directory = innermost(writer);
    directory->attributes = writer->attributes;
    directory->attributes.has_mode &= is_new || !writer->is_untrusted;
    /* An earlier copy of the same tree may have left it read-only. */
    if (!is_new && directory->attributes.has_mode && fstat(directory->fd, &old) == 0 && !(old.st_mode & S_IWUSR))
        fchmod(directory->fd, old.st_mode | S_IRWXU);
    return 0;
}

static int create_named(struct tree_writer *writer, const struct tar_entry *entry, const char *name)
{
    int parent = innermost(writer)->fd, outcome;
    if (entry->type == TAR_SYMLINK) {
        outcome = symlinkat(entry->link, parent, name);
    } else if (entry->type == TAR_HARD_LINK) {
        const char *target = path_beneath(writer, entry->link);
        AUTO_CLOSE int holder = target ? open_parent_beneath(writer->levels[0].fd, target, 0) : -1;
        outcome = holder < 0 ? -1 : linkat(holder, basename(target), parent, name, 0);
    } else {
        outcome = writer->fd = openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, writer->attributes.mode);
        /* That has set the mode, unless the umask took something away. */
        writer->attributes.has_mode = writer->attributes.mode & writer->umask;
    }
    writer->made = outcome < 0 ? NULL : name;
    return outcome < 0 ? -1 : 0;
}

static int create_beside(struct tree_writer *writer, const struct tar_entry *entry)
{
    struct stat old;
    if (fstatat(innermost(writer)->fd, writer->name, &old, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (S_ISDIR(old.st_mode))
        return refuse(EISDIR);
    bool inherits = writer->is_untrusted && entry->type == TAR_FILE && S_ISREG(old.st_mode);
    if (inherits)
        writer->attributes.mode |= entry->attributes.mode & old.st_mode;
    errno = EEXIST;
    for (int number = 0; !writer->made && errno == EEXIST && number < TEMPORARY_NAMES_TRIED; number++)
        create_named(writer, entry, arena_format(&writer->arena, UPLOAD_PREFIX "%d", number));
    /* Only root can keep another user's file theirs. */
    if (writer->made && inherits && fchown(writer->fd, old.st_uid, old.st_gid) < 0 && errno != EPERM && errno != EINVAL)
        return -1;
    return writer->made ? 0 : -1;
}

static int begin_entry(struct tree_writer *writer, const struct tar_entry *entry)
{
    char *path = path_beneath(writer, entry->path);
    if (!path)
        return -1;
    writer->attributes = entry->attributes;
    writer->attributes.mode &= writer->is_untrusted ? ~writer->umask : PERMISSION_BITS;
    if (entry->type == TAR_DIRECTORY)
        return begin_directory(writer, path);
    if (entry->type == TAR_SPECIAL || !*path)
        return refuse(*path ? ENOTSUP : EISDIR);
    writer->name = basename(path);
    size_t parent_length = writer->name == path ? 0 : (size_t)(writer->name - path) - 1;
    if (move_to(writer, arena_copy(&writer->arena, path, parent_length)) < 0)
        return -1;
    if (create_named(writer, entry, writer->name) == 0)
        return 0;
    return errno == EEXIST ? create_beside(writer, entry) : -1;
}

static void forget_entry(struct tree_writer *writer)
{
    if (writer->made)
        unlinkat(innermost(writer)->fd, writer->made, 0);
    writer->made = NULL;
    close_fd(&writer->fd);
    arena_free(&writer->arena);
}

static int end_entry(struct tree_writer *writer, const struct tar_entry *entry)
{
    int parent = innermost(writer)->fd;
    if ((entry->type == TAR_FILE && apply(&writer->attributes, writer->fd) < 0) ||
        (entry->type == TAR_SYMLINK && attributes_apply_to_link(&writer->attributes, parent, writer->made) < 0))
        return -1;
    bool is_temporary = writer->made && writer->made != writer->name;
    if (is_temporary && renameat(parent, writer->made, parent, writer->name) < 0)
        return -1;
    /* Renaming one hard link over another to the same file leaves both. */
    if (!is_temporary || entry->type != TAR_HARD_LINK)
        writer->made = NULL;
    forget_entry(writer);
    return 0;
}

void tree_writer_begin(struct tree_writer *writer, int top, bool is_untrusted)
{
    *writer = (struct tree_writer){
        .is_untrusted = is_untrusted, .umask = umask(0), .levels = {{.fd = top}}, .depth = 1, .fd = -1};
    umask(writer->umask);
}

int tree_writer_take(struct tree_writer *writer, const struct tar_reader *reader, enum tar_item item)
{
    if (item == TAR_ENTRY)
        return begin_entry(writer, &reader->entry);
    if (item == TAR_DATA)
        return write_all(writer->fd, reader->data.data, reader->data.length);
    return item == TAR_ENTRY_END ? end_entry(writer, &reader->entry) : 0;
}

int tree_writer_finish(struct tree_writer *writer)
{
    forget_entry(writer);
    while (writer->depth)
        if (leave(writer) < 0)
            return -1;
    return 0;
}

void tree_writer_free(struct tree_writer *writer)
{
    if (writer->depth)
        forget_entry(writer);
    while (writer->depth)
        leave(writer);
    buffer_free(&writer->path);
}

const char *tree_writer_explain(int cause)
{
    if (cause == EXDEV)
        return "it names a path outside the destination";
    if (cause == ENOTSUP)
        return "it is a device or a FIFO; leave it out";
    if (cause == ENOTDIR)
        return "a file or a symlink is where a directory has to be; remove that";
    return cause == EISDIR ? "a directory is in the way; remove that" : strerror(cause);
}
