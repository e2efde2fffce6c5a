/* What `runtier batch` makes of the lines that it prints: its progress on a terminal, its warnings and its exit code.
 */
#pragma once

#include "runtime/result/result_writer.h"

/* Set `job_count` if it is known, and zero the rest. */
struct batch_lines {
    uint64_t job_count, results, succeeded;
    bool has_failed; /* some job did not get a verdict of its own */
    int64_t began, shown_at;
    enum { PROGRESS_NONE, PROGRESS_IN_PLACE, PROGRESS_IN_LINES } progress;
    bool is_showing_progress, has_warned;
};

/* Call it once the batch has been accepted. */
void batch_lines_begin(struct batch_lines *lines);
/* Call it before the line is printed. `message` is its error's, or "". */
void batch_lines_add(struct batch_lines *lines, const struct batch_place *place, enum status status, int exit_code,
                     const char *message);
/* Call it once the line has been printed. */
void batch_lines_show_progress(struct batch_lines *lines);
/* Call it if the line could not be printed. */
void batch_lines_lose_stdout(struct batch_lines *lines, int cause);
/* Returns the exit code. */
int batch_lines_end(struct batch_lines *lines);
