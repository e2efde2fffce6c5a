#include "runtime/audit/retention.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/audit/archive.h"
#include "runtime/audit/members.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"

static bool is_older(struct span record, uint64_t age_ms)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const char *time = span_text(&arena, members_find(record, "time"));
    return *time && strcmp(time, clock_format((char[40]){0}, MAX(clock_epoch_ms() - (int64_t)age_ms, 0))) < 0;
}

/*
 * Only whole files are deleted, and a quiet log may never reach the size at which it rotates. Rotating it after a tenth
 * of the retention bounds how much longer a record stays. A file that only tells of rotation and retention is left.
 */
static void rotate_if_old(const struct audit_log *log, uint64_t retention_ms)
{
    char head[4096] = "";
    AUTO_CLOSE int file = openat(log->state->fd, AUDIT_LOG_NAME, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t got = file < 0 ? -1 : pread(file, head, sizeof(head) - 1, 0);
    if (got <= 0 || !is_older((struct span){head, (size_t)got}, retention_ms / 10))
        return;
    for (char *rest = head; rest && *rest;) {
        const char *line = strsep(&rest, "\n");
        if (!rest || (!strstr(line, "Z\"," ROTATED_EVENT) && !strstr(line, "Z\"," RETENTION_EVENT))) {
            audit_rotate(log);
            return;
        }
    }
}

/* The time in the file's last record counts, since the file's own changes when it is copied or restored. */
static bool has_expired(const struct state *state, const char *name, uint64_t retention_ms, struct chain_link *last)
{
    AUTO_BUFFER struct buffer tail = {0};
    AUTO_CLOSE int file = openat(state->fd, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    /* A crash during a rotation leaves the present file with a second name. */
    if (file < 0 || fstat(file, &status) < 0 || status.st_size < 2 || is_same_file(file, state->fd, AUDIT_LOG_NAME))
        return false;
    size_t length = MIN((size_t)status.st_size, (size_t)AUDIT_LINE_MAX);
    char *bytes = buffer_reserve(&tail, length);
    if (pread(file, bytes, length, status.st_size - (off_t)length) != (ssize_t)length)
        return false;
    buffer_commit(&tail, length);
    const char *newline = memrchr(bytes, '\n', length - 1), *start = newline ? newline + 1 : bytes;
    struct span record = {start, (size_t)(bytes + length - 1 - start)};
    return chain_read(record.data, record.length, last) && is_older(record, retention_ms);
}

/* The record is on disk first, so that no file is ever missing without one. */
static int expire_files(const struct audit_log *log, uint64_t retention_ms, size_t *removed, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer body = {0};
    struct chain_link last = {0}, link;
    struct names files;
    size_t count = 0;
    rotate_if_old(log, retention_ms);
    if (archive_list(&arena, log->state, &files) < 0)
        return fail_errno(err, "cannot list %.300s", log->state->path);
    for (; count < files.count && has_expired(log->state, files.items[count], retention_ms, &link); count++)
        last = link;
    if (count == 0)
        return 0;
    buffer_format(&body, "{" RETENTION_EVENT ",\"files\":%zu,\"last_seq\":%" PRIu64 ",\"last_hash\":\"%s\"}", count,
                  last.sequence, last.hash.hex);
    if (audit_append(log, &body, AUDIT_ON_DISK, err) < 0)
        return -1;
    /* Each is gone for good before the next goes, so that a power cut leaves no gap in the chain. */
    for (size_t i = 0; i < count; i++)
        if ((unlinkat(log->state->fd, files.items[i], 0) < 0 && errno != ENOENT) || fsync(log->state->fd) < 0)
            return fail_errno(err, "cannot delete %.300s/%s", log->state->path, files.items[i]);
    *removed += count;
    return 0;
}

/* A job that is still printing keeps its copies young. */
static bool was_written_since(int kept, const char *id, int64_t since_ms)
{
    static const char *const names[] = {".", "stdout", "stderr"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        AUTO_FREE char *path = xformat("%s/%s", id, names[i]);
        struct stat status;
        if (fstatat(kept, path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / MILLISECOND >= since_ms)
            return true;
    }
    return false;
}

static int expire_kept(const struct audit_log *log, uint64_t retention_ms, size_t *removed, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    AUTO_CLOSE int fd = openat(log->state->fd, "kept", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *kept = fd < 0 ? NULL : fdopendir(fd);
    if (!kept)
        return errno == ENOENT ? 0 : fail_errno(err, "cannot list %.300s/kept", log->state->path);
    take_fd(&fd);
    int64_t since_ms = clock_epoch_ms() - (int64_t)retention_ms;
    size_t count = 0;
    int outcome = 0;
    for (const struct dirent *entry; (entry = readdir(kept));) {
        const char *id = entry->d_name;
        if (strlen(id) != RANDOM_ID_LENGTH || !is_hex(id, RANDOM_ID_LENGTH) ||
            was_written_since(dirfd(kept), id, since_ms))
            continue;
        if (remove_tree(dirfd(kept), id) == 0)
            count++;
        else
            outcome = fail_errno(err, "cannot delete %.300s/kept/%s", log->state->path, id);
    }
    closedir(kept);
    *removed += count;
    buffer_format(&body, "{" RETENTION_EVENT ",\"kept\":%zu,\"before\":\"%s\"}", count,
                  clock_format((char[40]){0}, MAX(since_ms, 0)));
    return count && audit_append(log, &body, AUDIT_BUFFERED, err) < 0 ? -1 : outcome;
}

int retention_apply(const struct audit_log *log, const struct retention *retention, struct retention_totals *totals,
                    struct error *err)
{
    /* Kept copies go first, since on a full disk that makes room for the log's record. */
    int outcome = retention->kept_ms ? expire_kept(log, retention->kept_ms, &totals->kept_runs, err) : 0;
    return retention->audit_ms && expire_files(log, retention->audit_ms, &totals->files, err) < 0 ? -1 : outcome;
}
