#include "runtime/audit/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"

static void visit_line(struct buffer *line, bool ended, audit_visitor *visit, void *context)
{
    struct chain_link link;
    visit(context, line, ended, chain_read(buffer_text(line), line->length, &link) ? &link : NULL);
    buffer_truncate(line, 0);
}

int audit_read(const struct state *state, audit_visitor *visit, void *context, struct error *err)
{
    if (state->fd < 0)
        return 0;
    AUTO_CLOSE int fd = openat(state->fd, AUDIT_LOG_NAME, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return 0;
    /* Under the lock, the size never falls inside a record that is being written. */
    struct stat status;
    if (fd < 0 || lock_until(fd, LOCK_SH, clock_now() + 20 * SECOND) < 0 || fstat(fd, &status) < 0 ||
        flock(fd, LOCK_UN) < 0)
        return fail_errno(err, "cannot read %.300s/" AUDIT_LOG_NAME, state->path);

    AUTO_BUFFER struct buffer line = {0};
    char chunk[65536];
    for (size_t left = (size_t)status.st_size; left > 0;) {
        ssize_t got = read(fd, chunk, left < sizeof(chunk) ? left : sizeof(chunk));
        if (got <= 0)
            return fail_errno(err, "cannot read all of %.300s/" AUDIT_LOG_NAME, state->path);
        left -= (size_t)got;
        for (const char *at = chunk, *end = chunk + got; at < end;) {
            const char *newline = memchr(at, '\n', (size_t)(end - at));
            buffer_append(&line, at, (size_t)((newline ? newline : end) - at));
            if (newline || line.length > AUDIT_LINE_MAX)
                visit_line(&line, newline != NULL, visit, context);
            at = newline ? newline + 1 : end;
        }
    }
    if (line.length)
        visit_line(&line, false, visit, context);
    return 0;
}

struct verification {
    struct audit_verdict *verdict;
    const char *known_hash; /* until it is found */
    struct chain_link last;
    uint64_t line;
    /* The lines since the last record */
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
    if (audit_read(state, verify_line, &check, err) < 0)
        return -1;
    if (check.stray_line && check.stray_ended)
        report(&check, check.stray_line, STRAY_TEXT);
    else if (check.stray_line)
        verdict->torn++;
    if (check.known_hash)
        report(&check, 0, "the given head is not in the log, so records were removed or rewritten");
    verdict->head = check.last.hash;
    return 0;
}
