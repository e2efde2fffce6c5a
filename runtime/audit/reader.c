#include "runtime/audit/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/audit/archive.h"
#include "runtime/audit/members.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"

static void visit_line(struct buffer *line, bool ended, audit_visitor *visit, void *context)
{
    struct chain_link link;
    visit(context, line, ended, chain_read(buffer_text(line), line->length, &link) ? &link : NULL);
    buffer_truncate(line, 0);
}

struct log_reader {
    const struct state *state;
    audit_visitor *visit;
    void (*begin_file)(void *context, const char *name); /* may be NULL */
    void *context;
};

static int read_one(const struct log_reader *reader, int fd, const char *name, struct error *err)
{
    if (reader->begin_file)
        reader->begin_file(reader->context, name);
    /* The size is read under the lock, so that it never falls inside a record that is being written. */
    struct stat status;
    if (fd < 0 || lock_until(fd, LOCK_SH, clock_now() + 20 * SECOND) < 0 || fstat(fd, &status) < 0 ||
        flock(fd, LOCK_UN) < 0)
        return fail(err, ERROR_SYSTEM, "cannot read %.300s/%s: %s", reader->state->path, name, lock_failure());

    AUTO_BUFFER struct buffer line = {0};
    char chunk[65536];
    for (size_t left = (size_t)status.st_size; left > 0;) {
        ssize_t got = read(fd, chunk, left < sizeof(chunk) ? left : sizeof(chunk));
        if (got <= 0)
            return fail_errno(err, "cannot read all of %.300s/%s", reader->state->path, name);
        left -= (size_t)got;
        for (const char *at = chunk, *end = chunk + got; at < end;) {
            const char *newline = memchr(at, '\n', (size_t)(end - at));
            buffer_append(&line, at, (size_t)((newline ? newline : end) - at));
            if (newline || line.length > AUDIT_LINE_MAX)
                visit_line(&line, newline != NULL, reader->visit, reader->context);
            at = newline ? newline + 1 : end;
        }
    }
    if (line.length)
        visit_line(&line, false, reader->visit, reader->context);
    return 0;
}

/* The current file is opened first, so that a rotation meanwhile neither hides records nor repeats them. */
static int read_all(const struct log_reader *reader, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct state *state = reader->state;
    struct names earlier;
    if (state->fd < 0)
        return 0;
    AUTO_CLOSE int current = openat(state->fd, AUDIT_LOG_NAME, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (current < 0 && errno == ENOENT)
        return 0;
    if (current < 0 || archive_list(&arena, state, &earlier) < 0)
        return fail_errno(err, "cannot read %.300s/" AUDIT_LOG_NAME, state->path);
    for (size_t i = 0; i < earlier.count && !is_same_file(current, state->fd, earlier.items[i]); i++) {
        AUTO_CLOSE int file = openat(state->fd, earlier.items[i], O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (file < 0 && errno == ENOENT)
            return fail(err, ERROR_SYSTEM, "%s was removed while the log was read, as by retention; try again",
                        earlier.items[i]);
        if (read_one(reader, file, earlier.items[i], err) < 0)
            return -1;
    }
    return read_one(reader, current, AUDIT_LOG_NAME, err);
}

int audit_read(const struct state *state, audit_visitor *visit, void *context, struct error *err)
{
    return read_all(&(struct log_reader){.state = state, .visit = visit, .begin_file = NULL, .context = context}, err);
}

int audit_check_readable(const struct state *state, struct error *err)
{
    if (state->fd >= 0 && faccessat(state->fd, AUDIT_LOG_NAME, R_OK, AT_EACCESS) < 0 && errno != ENOENT)
        return fail_errno(err, "cannot read %.300s/" AUDIT_LOG_NAME, state->path);
    return 0;
}

struct verification {
    struct audit_verdict *verdict;
    const char *known_hash; /* set to NULL once it is found */
    struct chain_link last;
    struct digest before_first; /* empty if the log has its first record */
    uint64_t line;
    /* These describe the lines since the last record. */
    uint64_t stray_line;
    bool stray_ended;
    struct sha256_ctx stray;
};

static const char STRAY_TEXT[] = "it is not a record, and no crash left it";

static void report(struct verification *check, uint64_t line, const char *fault)
{
    if (!check->verdict->fault) {
        check->verdict->fault = fault;
        check->verdict->fault_line = line;
    }
}

static void verify_file(void *context, const char *name)
{
    struct verification *check = context;
    if (check->stray_line)
        report(check, check->stray_line, STRAY_TEXT);
    if (!check->verdict->fault)
        snprintf(check->verdict->fault_file, sizeof(check->verdict->fault_file), "%s", name);
    check->line = 0;
}

/* Whole files may have been moved away from the start of the log. That is no fault, but the verdict reports it. */
static void begin_chain(struct verification *check, const struct buffer *line, const struct chain_link *link)
{
    check->verdict->first_sequence = link->sequence;
    if (!strstr(buffer_text(line), "Z\"," ROTATED_EVENT ","))
        return;
    check->last = (struct chain_link){link->sequence - 1, .hash = link->previous};
    check->before_first = link->previous;
    if (check->known_hash && strcmp(check->known_hash, link->previous.hex) == 0)
        check->known_hash = NULL;
}

/* Retention explains where the log begins if it names the very record that the first one follows. */
static void check_retention(struct verification *check, const struct buffer *line)
{
    struct span rest = {line->data, line->length}, key, value = {0};
    while (members_next(&rest, &key, &value) && !span_is(key, "event"))
        continue;
    if (span_is_string(value, "retention") && span_is_string(members_find(rest, "last_hash"), check->before_first.hex))
        check->verdict->begins_by_retention = true;
}

static void verify_line(void *context, struct buffer *line, bool ended, const struct chain_link *link)
{
    struct verification *check = context;
    uint64_t number = check->line + 1;
    check->line += ended;
    if (!link) {
        check->stray_line = check->stray_line ? check->stray_line : number;
        check->stray_ended = ended;
        if (!chain_could_be_torn(buffer_text(line), line->length))
            report(check, number, STRAY_TEXT);
        buffer_add(line, ended ? "\n" : "");
        sha256_update(&check->stray, line->length, (const uint8_t *)buffer_text(line));
        return;
    }

    if (check->verdict->records == 0)
        begin_chain(check, line, link);
    struct digest stray = check->stray_line ? digest_finish(&check->stray) : (struct digest){0};
    if (strcmp(stray.hex, link->torn.hex) != 0)
        report(check, check->stray_line ? check->stray_line : number,
               check->stray_line ? STRAY_TEXT : "the torn record before it was removed");
    if (!chain_hash_is_right(line->data, line->length, link))
        report(check, number, "the record was changed after it was written");
    if (strcmp(link->previous.hex, check->last.hash.hex) != 0 || link->sequence != check->last.sequence + 1)
        report(check, number, "the record before it was removed, replaced or moved");
    if (check->known_hash && strcmp(check->known_hash, link->hash.hex) == 0)
        check->known_hash = NULL;
    if (check->before_first.hex[0])
        check_retention(check, line);
    check->verdict->records++;
    check->verdict->torn += check->stray_line != 0;
    check->stray_line = 0;
    check->last = *link;
}

int audit_verify(const struct state *state, const char *known_hash, struct audit_verdict *verdict, struct error *err)
{
    struct verification check = {.verdict = verdict, .last = chain_start()};
    check.known_hash = known_hash && strcmp(known_hash, check.last.hash.hex) != 0 ? known_hash : NULL;
    *verdict = (struct audit_verdict){0};
    sha256_init(&check.stray);
    if (read_all(
            &(struct log_reader){.state = state, .visit = verify_line, .begin_file = verify_file, .context = &check},
            err) < 0)
        return -1;
    if (check.stray_line && check.stray_ended)
        report(&check, check.stray_line, STRAY_TEXT);
    else if (check.stray_line)
        verdict->torn++;
    if (check.known_hash && verdict->begins_by_retention)
        report(&check, 0,
               "the given head is not in the log; retention deleted it, or records were removed or rewritten");
    else if (check.known_hash)
        report(&check, 0, "the given head is not in the log, so records were removed or rewritten");
    verdict->head = check.last.hash;
    return 0;
}
