#include "runtime/sandbox/collector.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/glob.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"

/* The init goes no deeper than the first name that makes a path too long. */
enum { SKIPPED_PATH_MAX = WORKSPACE_PATH_MAX + 1 + NAME_MAX };

static const char *const skip_reasons[SKIP_END] = {
    [SKIP_SYMLINK] = "symlink",       [SKIP_DIRECTORY] = "directory", [SKIP_SPECIAL] = "special",
    [SKIP_UNREADABLE] = "unreadable", [SKIP_BAD_NAME] = "bad_name",   [SKIP_TOO_LARGE] = "too_large",
    [SKIP_TOO_MANY] = "too_many",
};

static void drop_temporary(struct collector *collector)
{
    if (collector->fd >= 0)
        unlinkat(collector->parent, collector->temporary, 0);
    close_fd(&collector->fd);
    close_fd(&collector->parent);
}

static void give_up_on_file(struct collector *collector)
{
    int failure = errno;
    struct stat existing;
    bool is_directory =
        fstatat(collector->parent, basename(collector->file.path), &existing, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISDIR(existing.st_mode);
    const char *cause = is_directory         ? "a directory is in the way; remove that"
                        : failure == EEXIST  ? "it exists; pass --overwrite to replace it"
                        : failure == ENOTDIR ? "a symlink or a file is in the way; remove that"
                                             : strerror(failure);
    if (collector->undelivered++ == 0)
        error_set(&collector->first_undelivered, ERROR_DELIVERY_FAILED, "cannot write %.300s/%.300s: %s",
                  collector->request.destination.name, collector->file.path, cause);
    drop_temporary(collector);
}

static int begin_file(struct collector *collector, const struct frame *frame)
{
    struct result *result = collector->request.result;
    struct wire_file head = FRAME_HEAD(frame, struct wire_file);
    char *path = frame_text(&result->arena, frame);
    if (!path || path_workspace_fault(path) || !(glob_test(&collector->request.patterns, path) & GLOB_MATCHES) ||
        head.size > collector->request.budget_bytes || collector->files_seen++ == COLLECT_FILES_MAX)
        return -1;
    collector->request.budget_bytes -= head.size;
    collector->received = 0;
    collector->search.found = mask_file_name(collector->search.mask, path);
    collector->file = (struct output_file){path, head.size, .attributes = head.attributes};
    if (collector->request.destination.in_result)
        collector->file.contents = spool_part(&result->contents, spool_length(&result->contents), head.size);
    if (collector->request.destination.dir < 0 || collector->search.found)
        return 0;

    collector->parent = open_parent_beneath(collector->request.destination.dir, path, 0777);
    if (collector->parent >= 0)
        collector->fd = openat(collector->parent, collector->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (collector->fd < 0)
        give_up_on_file(collector);
    return 0;
}

static void drop_contents(struct collector *collector)
{
    if (bytes_are_present(collector->file.contents))
        spool_truncate(&collector->request.result->contents, collector->file.contents.offset);
    collector->file.contents = (struct bytes){0};
}

static int add_data(struct collector *collector, const struct frame *frame)
{
    if (frame->length == 0 || frame->length > collector->file.size - collector->received)
        return -1;
    mask_stream_add(&collector->search, frame->body, frame->length, NULL);
    if (collector->search.found) {
        drop_temporary(collector);
        drop_contents(collector);
    }
    struct error err;
    if (bytes_are_present(collector->file.contents) &&
        spool_append(&collector->request.result->contents, frame->body, frame->length, &err) < 0) {
        if (collector->undelivered++ == 0)
            error_set(&collector->first_undelivered, ERROR_DELIVERY_FAILED, "%.300s: %s", collector->file.path,
                      err.message);
        drop_contents(collector);
    }
    collector->received += frame->length;
    if (collector->fd >= 0 && write_all(collector->fd, frame->body, frame->length) < 0)
        give_up_on_file(collector);
    return 0;
}

/* A job cannot open a file to others beyond what the umask allows, or the file that it replaces already did. */
static int apply_attributes(const struct collector *collector)
{
    struct attributes attributes = collector->file.attributes;
    struct stat old;
    mode_t forbidden = umask(0);
    umask(forbidden);
    if (fstatat(collector->parent, basename(collector->file.path), &old, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISREG(old.st_mode)) {
        forbidden &= ~old.st_mode;
        /* Only root can keep another user's file theirs. */
        if (fchown(collector->fd, old.st_uid, old.st_gid) < 0 && errno != EPERM && errno != EINVAL)
            return -1;
    }
    attributes.mode &= ~forbidden;
    /* File systems such as FAT have no modes to set. */
    return attributes_apply(&attributes, collector->fd) < 0 && errno != EPERM && errno != EOPNOTSUPP ? -1 : 0;
}

/* Renaming replaces a symlink or a hard link rather than writing through it. */
static int put_in_place(const struct collector *collector)
{
    int dir = collector->parent;
    const char *name = basename(collector->file.path);
    if (collector->request.destination.overwrite)
        return renameat(dir, collector->temporary, dir, name);
    if (renameat2(dir, collector->temporary, dir, name, RENAME_NOREPLACE) == 0)
        return 0;
    /* NFS and some others lack that flag. */
    return errno == EINVAL ? linkat(dir, collector->temporary, dir, name, 0) : -1;
}

static int end_file(struct collector *collector)
{
    struct result *result = collector->request.result;
    if (collector->received != collector->file.size)
        return -1;
    mask_stream_finish(&collector->search, NULL);
    bool has_secret = collector->search.found > 0;
    if (!has_secret && collector->fd >= 0 && (apply_attributes(collector) < 0 || put_in_place(collector) < 0))
        give_up_on_file(collector);
    drop_temporary(collector);
    if (has_secret)
        *ARENA_PUSH(&result->arena, result->skipped, result->skipped_count) = (struct skipped_file){
            collector->file.path, SKIPPED_FOR_SECRET, NULL, collector->file.size, collector->file.attributes};
    else
        *ARENA_PUSH(&result->arena, result->files, result->file_count) = collector->file;
    collector->file.path = NULL;
    return 0;
}

static int add_skipped(struct collector *collector, const struct frame *frame)
{
    struct result *result = collector->request.result;
    struct wire_skipped head = FRAME_HEAD(frame, struct wire_skipped);
    const char *text = frame->body;
    size_t length = frame->length;
    if (memchr(text, '\0', length) || head.reason >= SKIP_END || head.path_length > length ||
        head.path_length > SKIPPED_PATH_MAX || length - head.path_length > COLLECT_LINK_MAX ||
        collector->skips_seen++ == COLLECT_FILES_MAX)
        return -1;
    char *path = arena_copy(&result->arena, text, head.path_length);
    char *link = arena_copy(&result->arena, text + head.path_length, length - head.path_length);
    bool has_secret = mask_file_name(collector->search.mask, path);
    has_secret |= mask_file_name(collector->search.mask, link);
    bool tells_link = !has_secret && *link && utf8_is_valid(link, strlen(link)) && !path_workspace_fault(path);
    *ARENA_PUSH(&result->arena, result->skipped, result->skipped_count) = (struct skipped_file){
        path, has_secret ? SKIPPED_FOR_SECRET : skip_reasons[head.reason], tells_link ? link : NULL};
    return 0;
}

/* One that is there already keeps its mode. If a file is in the way, the files that were to go inside say so. */
static void make_directory(struct collector *collector, const struct output_directory *directory)
{
    AUTO_CLOSE int parent = open_parent_beneath(collector->request.destination.dir, directory->path, 0777);
    mode_t mode = (directory->attributes.mode & PERMISSION_BITS) | S_IRWXU;
    if (parent >= 0 && mkdirat(parent, basename(directory->path), mode) < 0 && errno != EEXIST &&
        collector->undelivered++ == 0)
        error_set(&collector->first_undelivered, ERROR_DELIVERY_FAILED, "cannot make %.300s/%.300s: %s",
                  collector->request.destination.name, directory->path, strerror(errno));
}

static int add_directory(struct collector *collector, const struct frame *frame)
{
    struct result *result = collector->request.result;
    char *path = frame_text(&result->arena, frame);
    struct output_directory directory = {path, FRAME_HEAD(frame, struct attributes)};
    if (!path || path_workspace_fault(path) || !glob_test(&collector->request.patterns, path) ||
        collector->directories_seen++ == COLLECT_FILES_MAX)
        return -1;
    if (mask_file_name(collector->search.mask, path))
        return 0;
    *ARENA_PUSH(&result->arena, result->directories, result->directory_count) = directory;
    if (collector->request.destination.dir >= 0)
        make_directory(collector, &directory);
    return 0;
}

void collector_drop_file(struct collector *collector)
{
    drop_temporary(collector);
    if (collector->file.path)
        drop_contents(collector);
    mask_stream_finish(&collector->search, NULL);
    collector->file.path = NULL;
}

void collector_begin(struct collector *collector, const struct collection *request, const struct mask *mask)
{
    *collector =
        (struct collector){.request = *request, .search = {mask, .letter_case = CASE_EXACT}, .parent = -1, .fd = -1};
    snprintf(collector->temporary, sizeof(collector->temporary), ".runtier-%s", request->result->id);
}

int collector_take(struct collector *collector, const struct frame *frame)
{
    switch (frame->kind) {
    case FRAME_FILE_BEGIN:
        return begin_file(collector, frame);
    case FRAME_FILE_DATA:
        return add_data(collector, frame);
    case FRAME_FILE_END:
        return end_file(collector);
    case FRAME_DIRECTORY:
        return add_directory(collector, frame);
    case FRAME_SKIPPED:
        collector_drop_file(collector);
        return add_skipped(collector, frame);
    default:
        return 0;
    }
}

int collector_check(const struct collector *collector, struct error *err)
{
    if (collector->undelivered == 0)
        return 0;
    *err = collector->first_undelivered;
    return collector->undelivered == 1 ? -1 : fail_within(err, "%zu files were not delivered", collector->undelivered);
}
