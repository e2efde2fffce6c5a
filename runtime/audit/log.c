#include "runtime/audit/log.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/audit/archive.h"
#include "runtime/audit/forward.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"

#define OPEN_FLAGS (O_RDWR | O_APPEND | O_NONBLOCK | O_CLOEXEC)

enum { FIRST_WINDOW = 4096, LAST_WINDOW = 16 << 20, LOCK_WAIT_SECONDS = 20 };

static int fail_to_write(const struct audit_log *log, const char *cause, struct error *err)
{
    return fail(err, ERROR_AUDIT_FAILED,
                "cannot write the audit log %.300s/" AUDIT_LOG_NAME ": %s; nothing runs until it can be written",
                log->state->path, cause);
}

int audit_open(struct audit_log *log, const struct state *state, struct error *err)
{
    struct stat status;
    *log = (struct audit_log){.state = state};
    log->fd = openat(state->fd, AUDIT_LOG_NAME, OPEN_FLAGS | O_CREAT, 0600);
    if (log->fd < 0 || fstat(log->fd, &status) < 0)
        return fail_to_write(log, strerror(errno), err);
    if (!S_ISREG(status.st_mode)) {
        close_fd(&log->fd);
        return fail_to_write(log, "it is not a regular file", err);
    }
    /* The directory is synced so that a new log's name survives a crash too. */
    if (status.st_size == 0)
        fsync(state->fd);
    return 0;
}

/* Returns where the bytes after the last record begin, or -1 if `tail` does not reach back to a record. */
static long find_last_record(const struct buffer *tail, bool whole_log, struct chain_link *last)
{
    for (size_t end = tail->length;;) {
        const char *newline = end ? memrchr(tail->data, '\n', end) : NULL;
        size_t start = newline ? (size_t)(newline - tail->data) + 1 : 0;
        if ((newline || whole_log) && chain_read(tail->data + start, end - start, last))
            return (long)(end < tail->length ? end + 1 : end);
        if (!newline) {
            *last = chain_start();
            return whole_log ? 0 : -1;
        }
        end = start - 1;
    }
}

static int compose_next(int fd, size_t size, const struct buffer *body, struct buffer *out)
{
    for (size_t window = FIRST_WINDOW; window <= LAST_WINDOW; window *= 8) {
        AUTO_BUFFER struct buffer tail = {0};
        size_t length = size < window ? size : window;
        if (pread(fd, buffer_reserve(&tail, length), length, (off_t)(size - length)) != (ssize_t)length)
            return -1;
        buffer_commit(&tail, length);
        struct chain_link last;
        long after = find_last_record(&tail, length == size, &last);
        if (after < 0)
            continue;

        /*
         * Only an unterminated line can have been left by a crash. Any other stray text is left for `audit verify` to
         * report.
         */
        struct digest torn = {0};
        if (length && tail.data[length - 1] != '\n') {
            buffer_add(out, "\n");
            buffer_add(&tail, "\n");
            if ((size_t)after < length)
                torn = digest_of(tail.data + after, tail.length - (size_t)after);
        }
        chain_write(out, &last, &torn, body);
        return 0;
    }
    errno = EBADMSG;
    return -1;
}

static int append_locked(int fd, const struct buffer *body, struct buffer *line)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || compose_next(fd, (size_t)status.st_size, body, line) < 0)
        return -1;
    if (write_all(fd, line->data, line->length) == 0)
        return 0;
    int cause = errno;
    /* If the truncation fails too, the partial record is later treated as torn by a crash. */
    TEMP_FAILURE_RETRY(ftruncate(fd, status.st_size));
    errno = cause;
    return -1;
}

/* If the rotation fails, the file just keeps growing, and the next record tries again. */
static void rotate_if_full(const struct audit_log *log, uint64_t most)
{
    static char event[] = "{" ROTATED_EVENT "}";
    AUTO_BUFFER struct buffer line = {0};
    struct stat status;
    /*
     * The log is not rotated after a torn record, which must stay in the same file as the record that holds its hash.
     */
    if (fstat(log->fd, &status) == 0 && (uint64_t)status.st_size >= most &&
        is_same_file(log->fd, log->state->fd, AUDIT_LOG_NAME) &&
        compose_next(log->fd, (size_t)status.st_size, &(struct buffer){event, strlen(event)}, &line) == 0 &&
        line.data[0] != '\n' && archive_rotate(log->state, log->fd, &line) == 0) {
        buffer_truncate(&line, line.length - 1);
        audit_forward(log, line.data, &(struct error){0});
    }
}

/*
 * Locks the log, reopening it if another process has rotated it. If the log has been deleted, the file that is already
 * open is used.
 */
static int lock_current_file(const struct audit_log *log)
{
    for (int64_t deadline = clock_now() + LOCK_WAIT_SECONDS * SECOND; lock_until(log->fd, LOCK_EX, deadline) == 0;) {
        rotate_if_full(log, log->settings.file_bytes ? log->settings.file_bytes : AUDIT_FILE_BYTES_DEFAULT);
        if (is_same_file(log->fd, log->state->fd, AUDIT_LOG_NAME))
            return 0;
        AUTO_CLOSE int current = openat(log->state->fd, AUDIT_LOG_NAME, OPEN_FLAGS);
        if (current < 0 && errno == ENOENT)
            return 0;
        int cause = errno;
        flock(log->fd, LOCK_UN);
        errno = cause;
        if (current < 0 || dup3(current, log->fd, O_CLOEXEC) < 0)
            break;
    }
    return -1;
}

int audit_append(const struct audit_log *log, const struct buffer *body, enum audit_durability durability,
                 struct error *err)
{
    AUTO_BUFFER struct buffer line = {0};
    if (lock_current_file(log) < 0)
        return fail_to_write(log, lock_failure(), err);
    int cause = append_locked(log->fd, body, &line) < 0 ? errno : 0;
    flock(log->fd, LOCK_UN);
    if (!cause && durability == AUDIT_ON_DISK && fdatasync(log->fd) < 0)
        cause = errno;
    if (cause || !line.data)
        return fail_to_write(log, strerror(cause), err);

    buffer_truncate(&line, line.length - 1);
    return audit_forward(log, line.data + (line.data[0] == '\n'), err);
}

void audit_rotate(const struct audit_log *log)
{
    if (lock_current_file(log) < 0)
        return;
    rotate_if_full(log, 1);
    flock(log->fd, LOCK_UN);
}

void audit_close(struct audit_log *log)
{
    close_fd(&log->fd);
}
