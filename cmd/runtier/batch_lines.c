#include "cmd/runtier/batch_lines.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/runtier/verbs.h"
#include "runtime/base/clock.h"

#define PROGRESS_INTERVAL (100 * MILLISECOND)
#define PROGRESS_LINE_INTERVAL (5 * SECOND)
#define ERASE_LINE "\r\033[K"

static void erase_progress(struct batch_lines *lines)
{
    if (lines->is_showing_progress)
        fputs(ERASE_LINE, stderr);
    lines->is_showing_progress = false;
}

void batch_lines_add(struct batch_lines *lines, const struct batch_place *place, enum status status, int exit_code,
                     const char *message)
{
    bool has_verdict = place->index >= 0 && status > STATUS_DENIED && status != STATUS_CANCELLED;
    bool is_first_failure = !has_verdict && status != STATUS_CANCELLED && !lines->has_failed;
    bool warns = place->warning && !lines->has_warned;
    if (lines->is_showing_progress && (isatty(STDOUT_FILENO) || warns || !has_verdict))
        erase_progress(lines);
    if (warns)
        say("%s", place->warning);
    if (place->index < 0 && status > STATUS_DENIED && status != STATUS_CANCELLED)
        say("setup failed (%s, exit code %d), so no job ran%s%s", status_name(status), exit_code, *message ? ": " : "",
            message);
    else if (place->index < 0)
        say("%s", *message ? message : status_name(status));
    else if (is_first_failure)
        say("jobs[%" PRId64 "] got no verdict: %s", place->index, message);
    lines->has_warned |= warns;
    lines->has_failed |= !has_verdict;
    lines->results += place->index >= 0;
    lines->succeeded += has_verdict && status == STATUS_EXITED && exit_code == 0;
}

static void describe(struct batch_lines *lines, bool ends_line)
{
    double seconds = (double)(clock_now() - lines->began) / SECOND;
    fprintf(stderr, "%s%" PRIu64 " of %" PRIu64 " jobs, %" PRIu64 " exited 0, %.1f a second%s",
            lines->is_showing_progress ? ERASE_LINE : "", lines->results, lines->job_count, lines->succeeded,
            lines->results ? (double)lines->results / seconds : 0, ends_line ? "\n" : "");
    lines->is_showing_progress = !ends_line;
    lines->shown_at = clock_now();
}

void batch_lines_begin(struct batch_lines *lines)
{
    struct stat out;
    /* A pipe's reader may print to the same terminal, and would add its text to an unfinished line. */
    bool is_piped = fstat(STDOUT_FILENO, &out) == 0 && (S_ISFIFO(out.st_mode) || S_ISSOCK(out.st_mode));
    lines->began = lines->shown_at = clock_now();
    if (isatty(STDERR_FILENO))
        lines->progress = is_piped ? PROGRESS_IN_LINES : PROGRESS_IN_PLACE;
    batch_lines_show_progress(lines);
}

void batch_lines_show_progress(struct batch_lines *lines)
{
    int64_t age = clock_now() - lines->shown_at;
    if (lines->progress == PROGRESS_IN_LINES && age >= PROGRESS_LINE_INTERVAL)
        describe(lines, true);
    else if (lines->progress == PROGRESS_IN_PLACE && (!lines->is_showing_progress || age >= PROGRESS_INTERVAL))
        describe(lines, false);
}

/* A reader such as `head` may leave on purpose. */
void batch_lines_lose_stdout(struct batch_lines *lines, int cause)
{
    erase_progress(lines);
    if (cause != EPIPE)
        say("cannot write to stdout: %s", strerror(cause));
    /* Or `main` would report it again. */
    clearerr(stdout);
    lines->has_failed = true;
}

int batch_lines_end(struct batch_lines *lines)
{
    if (lines->results && lines->progress != PROGRESS_NONE)
        describe(lines, true);
    erase_progress(lines);
    return lines->has_failed ? EXIT_CANNOT_RUN : 0;
}
