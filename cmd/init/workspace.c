#include "cmd/init/workspace.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "cmd/init/identity.h"
#include "runtime/base/files.h"
#include "runtime/base/glob.h"
#include "runtime/base/path.h"
#include "runtime/wire/layout.h"

#define STAGED_NAME ".runtier-upload"

static struct error fault;

static int enter_as_job_user(struct channel *channel)
{
    identity_borrow_job_user(channel);
    return open(SANDBOX_WORKSPACE, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static int create_entry(int parent, const char *name, const struct wire_file *file)
{
    if (file->directory) {
        mkdirat(parent, name, 0755);
        return openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    /* An earlier job may have left anything under this name, so it is replaced rather than opened. */
    if (unlinkat(parent, name, 0) < 0 && errno != ENOENT)
        return -1;
    return openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file->executable ? 0755 : 0644);
}

void workspace_receive(struct channel *channel, const struct frame *begin)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct wire_file file;
    frame_head(begin, &file, sizeof(file));
    const char *path = frame_text(&arena, begin);
    if (!path || path_workspace_fault(path))
        channel_fail(channel, "the init got a bad file name");

    AUTO_CLOSE int workspace = enter_as_job_user(channel);
    AUTO_CLOSE int parent = open_parent_beneath(workspace, path, 0755);
    const char *name = file.staged ? STAGED_NAME : basename(path);
    AUTO_CLOSE int fd = parent < 0 ? -1 : create_entry(parent, name, &file);
    int cause = fd < 0 ? errno : 0;

    struct frame frame;
    for (channel_wait(channel, &frame); frame.kind == FRAME_FILE_DATA; channel_wait(channel, &frame))
        if (!cause && write_all(fd, frame.payload, frame.length) < 0)
            cause = errno;
    bool aborted = frame.kind == FRAME_FILE_ABORT;
    if (frame.kind != FRAME_FILE_END && !aborted)
        channel_fail(channel, "the file %s was cut short", path);
    if (!cause && !aborted && file.staged && renameat(parent, name, parent, basename(path)) < 0)
        cause = errno;
    if ((cause || aborted) && fd >= 0)
        unlinkat(parent, name, 0);
    if (cause && !aborted && fault.code == ERROR_NONE)
        error_set(&fault, ERROR_CONFLICT,
                  "cannot write %s in the workspace: %s; remove what is in the way, or make room", path,
                  strerror(cause));
    identity_resume(channel);
}

int workspace_take_fault(struct error *err)
{
    if (fault.code == ERROR_NONE)
        return 0;
    *err = fault;
    fault.code = ERROR_NONE;
    return -1;
}

void workspace_check_size(struct channel *channel, uint64_t disk)
{
    static const char *const places[] = {SANDBOX_WORKSPACE, SANDBOX_HOME, "/tmp", "/dev/shm"};
    for (size_t i = 0; disk && i < COUNT_OF(places); i++) {
        struct statfs size;
        if (statfs(places[i], &size) < 0 || size.f_blocks == 0 || (size.f_blocks - 1) * (uint64_t)size.f_bsize >= disk)
            channel_fail(channel, "the runtime has not kept the disk limit on %s, so no job can run on this class",
                         places[i]);
    }
}

struct collection {
    struct channel *channel;
    const struct names *patterns;
    uint64_t budget_bytes;
    size_t sent, skipped;
    bool full;
    struct buffer path;
};

static void skip(struct collection *collection, enum skip_reason reason)
{
    /* The last entry that fits says that the list stops there. */
    collection->full = ++collection->skipped == COLLECT_FILES_MAX;
    struct wire_skipped skipped = {collection->full ? SKIP_TOO_MANY : reason};
    channel_send(collection->channel, FRAME_SKIPPED, &skipped, sizeof(skipped), collection->path.data,
                 collection->path.length);
}

static void send_contents(struct collection *collection, int fd, const struct stat *status)
{
    static char chunk[FRAME_CHUNK_BYTES];
    struct channel *channel = collection->channel;
    struct wire_file file = {(uint64_t)status->st_size, (status->st_mode & S_IXUSR) != 0};
    channel_send(channel, FRAME_FILE_BEGIN, &file, sizeof(file), collection->path.data, collection->path.length);
    for (uint64_t left = file.size; left > 0;) {
        ssize_t got = read(fd, chunk, left < sizeof(chunk) ? left : sizeof(chunk));
        if (got <= 0)
            channel_fail(channel, "cannot read %s in the workspace: %s", collection->path.data, strerror(errno));
        channel_send(channel, FRAME_FILE_DATA, NULL, 0, chunk, (size_t)got);
        left -= (uint64_t)got;
    }
    channel_send_empty(channel, FRAME_FILE_END);
    collection->budget_bytes -= file.size;
    collection->sent++;
}

static void send_file(struct collection *collection, int dir, const char *name, const struct stat *status)
{
    AUTO_CLOSE int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        skip(collection, SKIP_UNREADABLE);
    else if (collection->sent == COLLECT_FILES_MAX)
        skip(collection, SKIP_TOO_MANY);
    else if ((uint64_t)status->st_size > collection->budget_bytes)
        skip(collection, SKIP_TOO_LARGE);
    else
        send_contents(collection, fd, status);
}

static void visit(struct collection *collection, int dir, const char *name);

static void walk(struct collection *collection, int parent, const char *name)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_CLOSE int dir = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct names entries;
    size_t length = collection->path.length;
    if (dir < 0 || list_directory(&arena, dir, ".", &entries) < 0) {
        if (length == 0)
            buffer_add(&collection->path, ".");
        skip(collection, SKIP_UNREADABLE);
        return;
    }
    for (size_t i = 0; i < entries.count && !collection->full; i++) {
        buffer_format(&collection->path, "%s%s", length ? "/" : "", entries.items[i]);
        visit(collection, dir, entries.items[i]);
        buffer_truncate(&collection->path, length);
    }
}

static void visit(struct collection *collection, int dir, const char *name)
{
    unsigned outcome = glob_test(collection->patterns, collection->path.data);
    struct stat status;
    if (!outcome)
        return;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        skip(collection, SKIP_UNREADABLE);
    } else if (S_ISLNK(status.st_mode)) {
        /* A link to a directory that a pattern leads through explains why nothing came from there. */
        if ((outcome & GLOB_MATCHES) || (fstatat(dir, name, &status, 0) == 0 && S_ISDIR(status.st_mode)))
            skip(collection, SKIP_SYMLINK);
    } else if (!S_ISDIR(status.st_mode) && !(outcome & GLOB_MATCHES)) {
        return;
    } else if (path_workspace_fault(collection->path.data)) {
        skip(collection, SKIP_BAD_NAME);
    } else if (S_ISREG(status.st_mode)) {
        send_file(collection, dir, name, &status);
    } else if (!S_ISDIR(status.st_mode)) {
        skip(collection, SKIP_SPECIAL);
    } else if (outcome & GLOB_MATCHES_BELOW) {
        walk(collection, dir, name);
    } else {
        skip(collection, SKIP_DIRECTORY);
    }
}

void workspace_collect(struct channel *channel, const struct names *patterns, uint64_t budget_bytes)
{
    struct collection collection = {.channel = channel, .patterns = patterns, .budget_bytes = budget_bytes};
    AUTO_CLOSE int workspace = enter_as_job_user(channel);
    walk(&collection, workspace, ".");
    identity_resume(channel);
    buffer_free(&collection.path);
    channel_send_empty(channel, FRAME_COLLECTED);
}
