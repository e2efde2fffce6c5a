#include "cmd/runtier/batch_lines.h"

#include <inttypes.h>
#include <unistd.h>

#include "cmd/runtier/verbs.h"
#include "runtime/base/clock.h"

#define PROGRESS_INTERVAL (100 * MILLISECOND)

static void erase_progress(struct batch_lines *lines)
{
    if (lines->is_showing_progress)
        fputs("\r\033[K", stderr);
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

static void describe(const struct batch_lines *lines)
{
    double seconds = (double)(clock_now() - lines->began) / SECOND;
    fprintf(stderr, "\r\033[K%" PRIu64 " of %" PRIu64 " jobs, %" PRIu64 " exited 0, %.1f a second", lines->results,
            lines->job_count, lines->succeeded, (double)lines->results / seconds);
}

void batch_lines_show_progress(struct batch_lines *lines)
{
    if ((lines->is_showing_progress && clock_now() < lines->shown_at + PROGRESS_INTERVAL) || !isatty(STDERR_FILENO))
        return;
    describe(lines);
    lines->is_showing_progress = true;
    lines->shown_at = clock_now();
}

int batch_lines_end(struct batch_lines *lines)
{
    if (lines->results && isatty(STDERR_FILENO)) {
        describe(lines);
        fputc('\n', stderr);
    }
    return lines->has_failed ? EXIT_CANNOT_RUN : 0;
}
