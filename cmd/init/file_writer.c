#include "cmd/init/file_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cmd/init/identity.h"
#include "cmd/init/paths.h"
#include "runtime/base/files.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/base/tree_walk.h"

enum { TEMPORARY_NAMES_TRIED = 10000 };

static int open_parent_through_links(struct file_writer *writer, const char *path)
{
    struct location location;
    if (path_locate(&writer->arena, path, LAST_LINK_FOLLOWED, 0755, &location) == 0)
        writer->name = location.name;
    return location.parent;
}

static int open_parent(struct file_writer *writer, const char *path)
{
    if (writer->file.follows_links)
        return open_parent_through_links(writer, path);
    writer->name = basename(path);
    return open_parent_beneath(AT_FDCWD, path, 0755);
}

static int create_named(struct file_writer *writer, const char *name)
{
    int outcome = writer->file.type == FILE_LINK
                      ? symlinkat(buffer_text(&writer->link_target), writer->parent, name)
                      : (writer->fd = openat(writer->parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
    writer->made = outcome < 0 ? NULL : name;
    return outcome;
}

static int create_entry(struct file_writer *writer)
{
    struct attributes *attributes = &writer->file.attributes;
    struct stat old = {0};
    /* An upload gets its name only once it is whole, since its directory may outlast a sandbox that is killed. */
    if (!writer->file.follows_links && (create_named(writer, writer->name) >= 0 || errno != EEXIST))
        return writer->made ? 0 : -1;
    if (fstatat(writer->parent, writer->name, &old, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
        return -1;
    if (S_ISDIR(old.st_mode)) {
        errno = EISDIR;
        return -1;
    }
    if (S_ISREG(old.st_mode) && !attributes->has_mode) {
        attributes->mode = old.st_mode & PERMISSION_BITS;
        attributes->has_mode = true;
    }
    errno = EEXIST;
    for (int number = 0; number < TEMPORARY_NAMES_TRIED && errno == EEXIST; number++)
        if (create_named(writer, arena_format(&writer->arena, UPLOAD_PREFIX "%d", number)) >= 0)
            return 0;
    return -1;
}

static int begin_entry(struct file_writer *writer, const char *path)
{
    if (writer->file.type == FILE_CODE)
        return writer->fd = code_create(writer->code, path);
    if ((writer->parent = open_parent(writer, path)) < 0)
        return -1;
    return writer->file.type == FILE_REGULAR ? create_entry(writer) : 0;
}

static int add_data(struct file_writer *writer, const struct frame *frame)
{
    if (writer->file.type != FILE_LINK)
        return write_all(writer->fd, frame->body, frame->length);
    buffer_append(&writer->link_target, frame->body, frame->length);
    return 0;
}

static int make_directory(struct file_writer *writer)
{
    if (mkdirat(writer->parent, writer->name, 0755) < 0 && errno != EEXIST)
        return -1;
    writer->fd = open_directory_nofollow(writer->parent, writer->name);
    return writer->fd < 0 ? -1 : attributes_apply(&writer->file.attributes, writer->fd);
}

/*
 * Python trusts its cached bytecode if the source has the same size and was changed in the same second. So it would run
 * the old code of a module that is replaced that soon.
 */
static void remove_stale_bytecode(struct file_writer *writer)
{
    struct stat old, new;
    struct names cached;
    if (!ends_with(writer->name, ".py") || fstatat(writer->parent, writer->name, &old, AT_SYMLINK_NOFOLLOW) < 0 ||
        fstat(writer->fd, &new) < 0 || old.st_mtime != new.st_mtime)
        return;
    AUTO_CLOSE int cache = open_directory_nofollow(writer->parent, "__pycache__");
    if (cache < 0 || list_directory(&writer->arena, cache, ".", &cached) < 0)
        return;
    for (size_t i = 0; i < cached.count; i++)
        if (strncmp(cached.items[i], writer->name, strlen(writer->name) - strlen("py")) == 0 &&
            ends_with(cached.items[i], ".pyc"))
            unlinkat(cache, cached.items[i], 0);
}

static int finish_entry(struct file_writer *writer)
{
    const struct attributes *attributes = &writer->file.attributes;
    if (writer->file.type == FILE_DIRECTORY)
        return make_directory(writer);
    if (writer->file.type == FILE_LINK) {
        if (create_entry(writer) < 0 || attributes_apply_to_link(attributes, writer->parent, writer->made) < 0)
            return -1;
    } else if (attributes_apply(attributes, writer->fd) < 0) {
        return -1;
    }
    if (writer->made == writer->name)
        return 0;
    remove_stale_bytecode(writer);
    return renameat(writer->parent, writer->made, writer->parent, writer->name);
}

/* The code's directory belongs to the init. */
static void use_identity_for(const struct file_writer *writer)
{
    if (writer->file.type == FILE_CODE)
        identity_use_own();
    else
        identity_use_job_user_for(writer->owner);
}

static void forget_file(struct file_writer *writer)
{
    if (writer->made) {
        use_identity_for(writer);
        unlinkat(writer->parent, writer->made, 0);
    }
    close_fd(&writer->fd);
    close_fd(&writer->parent);
    buffer_free(&writer->link_target);
    arena_free(&writer->arena);
    writer->made = NULL;
}

static void begin_file(struct file_writer *writer, const struct frame *frame)
{
    writer->file = FRAME_HEAD(frame, struct wire_file);
    writer->path = init_take_text(&writer->arena, frame);
    if ((!writer->file.follows_links && path_workspace_fault(writer->path)) ||
        (writer->file.type == FILE_CODE && !writer->code))
        init_fail("the init got a bad file name");
    use_identity_for(writer);
    writer->file_cause = begin_entry(writer, writer->path) < 0 ? errno : 0;
}

static const char *advice_for(int cause)
{
    switch (cause) {
    case ENOSPC:
    case EDQUOT:
        return "; make room, or raise `disk`";
    case EACCES:
    case EPERM:
    case EROFS:
        return "; change the permissions, or choose a place that the job's user may write to";
    case EEXIST:
    case EISDIR:
    case ELOOP:
    case ENOTDIR:
    case ENOTEMPTY:
        return "; remove what is in the way";
    default:
        return "";
    }
}

static void end_file(struct file_writer *writer)
{
    use_identity_for(writer);
    if (!writer->file_cause && finish_entry(writer) < 0)
        writer->file_cause = errno;
    if (!writer->file_cause) {
        writer->made = NULL;
    } else if (!writer->cause) {
        writer->cause = writer->file_cause;
        writer->fault = xformat("cannot write %s%s: %s%s", writer->path,
                                writer->file.type == FILE_CODE || writer->path[0] == '/' ? "" : " in the workspace",
                                strerror(writer->cause), advice_for(writer->cause));
    }
    forget_file(writer);
}

struct file_writer file_writer_make(struct code *code)
{
    return (struct file_writer){.code = code, .parent = -1, .fd = -1};
}

void file_writer_take_frame(struct file_writer *writer, const struct frame *frame)
{
    if (frame->kind == FRAME_FILE_BEGIN)
        begin_file(writer, frame);
    else if (frame->kind == FRAME_FILE_END)
        end_file(writer);
    else if (frame->kind == FRAME_FILE_DATA && !writer->file_cause && add_data(writer, frame) < 0)
        writer->file_cause = errno;
}

void file_writer_free(struct file_writer *writer)
{
    forget_file(writer);
    identity_use_own();
    free_pointer(&writer->fault);
}
