#include "cmd/init/download.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/init/identity.h"
#include "runtime/base/files.h"
#include "runtime/base/glob.h"
#include "runtime/base/path.h"

/* So that a walk which finds nothing to send still lets the other operations run. */
enum { STEPS_AT_ONCE = 512 };

/* One that the walk is in. It is reported only if it matches, or once a file in it is sent. */
struct directory {
    struct directory *parent;
    struct arena arena;
    int fd;
    struct names entries;
    size_t next_entry, path_length;
    struct attributes attributes;
    bool is_to_report, is_reported;
};

struct walk {
    struct operation operation;
    uint32_t channel;
    struct arena arena;
    struct names patterns;
    uint64_t budget_bytes;
    bool has_begun, is_full;
    size_t sent, skipped, directories;

    struct directory *directory; /* the innermost */
    struct buffer path;
    /* The file that is being sent. */
    int fd;
    struct wire_file file;
    uint64_t left;
    bool is_announced;
};

static void send_with_path(struct walk *walk, enum frame_kind kind, const void *head, size_t length)
{
    link_send(&init.link, (struct frame){kind, walk->channel, head, walk->path.data, length});
}

static void skip_with_target(struct walk *walk, enum skip_reason reason, const char *target, size_t length)
{
    /* The last entry that fits says that the list stops there. */
    walk->is_full = ++walk->skipped == COLLECT_FILES_MAX;
    struct wire_skipped skipped = {walk->is_full ? SKIP_TOO_MANY : reason, (uint32_t)walk->path.length};
    buffer_append(&walk->path, target, walk->is_full ? 0 : length);
    send_with_path(walk, FRAME_SKIPPED, &skipped, walk->path.length);
    buffer_truncate(&walk->path, skipped.path_length);
}

static void skip(struct walk *walk, enum skip_reason reason)
{
    skip_with_target(walk, reason, "", 0);
}

static void skip_link(struct walk *walk, int dir, const char *name)
{
    char target[COLLECT_LINK_MAX + 1];
    ssize_t length = readlinkat(dir, name, target, sizeof(target));
    skip_with_target(walk, SKIP_SYMLINK, target, length < 0 || length > COLLECT_LINK_MAX ? 0 : (size_t)length);
}

/* Reports the outermost directory that is due, and returns whether there was one. */
static bool report_directory(struct walk *walk)
{
    struct directory *due = NULL;
    bool is_due = false;
    for (struct directory *at = walk->directory; at && at->parent && !at->is_reported; at = at->parent) {
        is_due |= at->is_to_report;
        due = is_due ? at : due;
    }
    if (!due)
        return false;
    due->is_reported = true;
    if (walk->directories++ < COLLECT_FILES_MAX)
        send_with_path(walk, FRAME_DIRECTORY, &due->attributes, due->path_length);
    return true;
}

static void send_more_of_file(struct walk *walk)
{
    static char chunk[FRAME_CHUNK_BYTES];
    if (!walk->is_announced) {
        walk->is_announced = true;
        send_with_path(walk, FRAME_FILE_BEGIN, &walk->file, walk->path.length);
        return;
    }
    ssize_t got = walk->left ? read(walk->fd, chunk, MIN(walk->left, sizeof(chunk))) : 0;
    if (got > 0) {
        link_send(&init.link, (struct frame){FRAME_FILE_DATA, walk->channel, .body = chunk, .length = (size_t)got});
        walk->left -= (uint64_t)got;
        return;
    }
    /* Another process may have shortened the file. */
    if (walk->left)
        skip(walk, SKIP_UNREADABLE);
    else
        link_send(&init.link, (struct frame){FRAME_FILE_END, walk->channel});
    close_fd(&walk->fd);
}

static void open_file(struct walk *walk, int dir, const char *name, const struct stat *status)
{
    AUTO_CLOSE int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) {
        skip(walk, SKIP_UNREADABLE);
    } else if (walk->sent == COLLECT_FILES_MAX) {
        skip(walk, SKIP_TOO_MANY);
    } else if ((uint64_t)status->st_size > walk->budget_bytes) {
        skip(walk, SKIP_TOO_LARGE);
    } else {
        walk->fd = take_fd(&fd);
        walk->file = (struct wire_file){(uint64_t)status->st_size, attributes_of(status)};
        walk->left = walk->file.size;
        walk->is_announced = false;
        walk->directory->is_to_report = true;
        walk->budget_bytes -= walk->file.size;
        walk->sent++;
    }
}

static void enter_directory(struct walk *walk, int parent, const char *name, struct directory about)
{
    struct directory *directory = xcalloc(1, sizeof(*directory));
    *directory = about;
    directory->parent = walk->directory;
    directory->path_length = walk->path.length;
    directory->fd = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    walk->directory = directory;
    if (directory->fd >= 0 && list_directory(&directory->arena, directory->fd, ".", &directory->entries) == 0)
        return;
    directory->entries.count = 0;
    if (walk->path.length == 0)
        buffer_add(&walk->path, ".");
    skip(walk, SKIP_UNREADABLE);
}

static void leave_directory(struct walk *walk)
{
    struct directory *directory = walk->directory;
    walk->directory = directory->parent;
    close_fd(&directory->fd);
    arena_free(&directory->arena);
    free(directory);
}

static void visit(struct walk *walk, int dir, const char *name)
{
    unsigned outcome = glob_test(&walk->patterns, walk->path.data);
    struct stat status;
    if (!outcome)
        return;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        skip(walk, SKIP_UNREADABLE);
    } else if (S_ISLNK(status.st_mode)) {
        /* A link to a directory that a pattern leads through explains why nothing came from there. */
        if ((outcome & GLOB_MATCHES) || (fstatat(dir, name, &status, 0) == 0 && S_ISDIR(status.st_mode)))
            skip_link(walk, dir, name);
    } else if (!S_ISDIR(status.st_mode) && !(outcome & GLOB_MATCHES)) {
        return;
    } else if (path_workspace_fault(walk->path.data)) {
        skip(walk, SKIP_BAD_NAME);
    } else if (S_ISREG(status.st_mode)) {
        open_file(walk, dir, name, &status);
    } else if (!S_ISDIR(status.st_mode)) {
        skip(walk, SKIP_SPECIAL);
    } else if (outcome & GLOB_MATCHES_BELOW) {
        enter_directory(
            walk, dir, name,
            (struct directory){.attributes = attributes_of(&status), .is_to_report = outcome & GLOB_MATCHES});
    } else {
        skip(walk, SKIP_DIRECTORY);
    }
}

/* Sends at most one windowed frame. */
static void step(struct walk *walk)
{
    struct directory *directory = walk->directory;
    if (!walk->has_begun) {
        walk->has_begun = true;
        enter_directory(walk, AT_FDCWD, ".", (struct directory){0});
    } else if (report_directory(walk)) {
        return;
    } else if (walk->fd >= 0) {
        send_more_of_file(walk);
    } else if (walk->is_full || directory->next_entry == directory->entries.count) {
        leave_directory(walk);
    } else {
        const char *name = directory->entries.items[directory->next_entry++];
        buffer_truncate(&walk->path, directory->path_length);
        buffer_format(&walk->path, "%s%s", directory->path_length ? "/" : "", name);
        visit(walk, directory->fd, name);
    }
}

static void finish(struct walk *walk, int cause)
{
    link_close(&init.link, walk->channel, cause, NULL);
    operation_finish(&walk->operation);
    while (walk->directory)
        leave_directory(walk);
    close_fd(&walk->fd);
    buffer_free(&walk->path);
    arena_free(&walk->arena);
    free(walk);
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    (void)ready;
    struct walk *walk = OWNER_OF(operation, struct walk, operation);
    int steps = 0;
    bool is_done = false;
    for (; !is_done && steps < STEPS_AT_ONCE && link_wants_data(&init.link, walk->channel); steps++) {
        identity_use_job_user();
        step(walk);
        is_done = !walk->directory;
    }
    identity_use_own();
    if (is_done)
        finish(walk, 0);
    else if (steps == STEPS_AT_ONCE)
        operation_wake_at(operation, 0);
}

static bool take_frame(struct operation *operation, const struct frame *frame)
{
    struct walk *walk = OWNER_OF(operation, struct walk, operation);
    if (frame->kind == FRAME_PATTERN) {
        names_add(&walk->arena, &walk->patterns, init_take_text(&walk->arena, frame));
    } else if (frame->kind == FRAME_COLLECT) {
        walk->budget_bytes = FRAME_HEAD(frame, struct wire_collect).budget_bytes;
        operation->advance = advance;
    } else if (frame->kind == FRAME_RESET) {
        finish(walk, ECANCELED);
    }
    return true;
}

struct operation *download_open(uint32_t channel)
{
    struct walk *walk = xcalloc(1, sizeof(*walk));
    *walk = (struct walk){.operation.take_frame = take_frame, .channel = channel, .fd = -1};
    return &walk->operation;
}
