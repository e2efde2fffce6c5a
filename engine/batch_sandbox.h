/*
 * A sandbox that runs jobs of one batch, one at a time, each from the same baseline: the batch's files, and a template
 * interpreter if it has Python jobs. The process gives up its privilege, so it can have only one.
 */
#pragma once

#include "engine/execution.h"

/* Set the first members, and zero the rest. It points into itself, so it must not be moved. */
struct batch_sandbox {
    struct engine *engine;
    int cancel;
    const struct process_plan *files; /* the batch's own */
    int setup_files;                  /* a file from batch_sandbox_export, in place of those; or -1 */
    const struct plan *template_plan; /* NULL if there is to be no template */
    const struct names *preloads;
    bool expects_more_jobs;

    struct prepared_sandbox prepared;
    bool is_open, is_shared, began_empty;
    bool has_files, is_saved, is_spent;
    bool template_was_fatal; /* the sandbox was lost as its template started */
    struct error warning;    /* why there is no template, or what it lacks */
    const char *directories;
    uint64_t bare_memory, saved_memory, extra_memory;
    struct plan template_in_image;
    /* The file name that was last looked for among the baseline's files. */
    struct buffer code_name;
    bool code_name_is_taken;
};

/* Whether a job of that plan could still be run here. */
bool batch_sandbox_can_take(const struct batch_sandbox *sandbox, const struct plan *plan);
/* Makes it ready for that job. The first plan must outlive the sandbox. After a failure it takes no job. */
int batch_sandbox_prepare(struct batch_sandbox *sandbox, const struct plan *plan, struct error *err);
void batch_sandbox_run(struct batch_sandbox *sandbox, const struct plan *plan, int64_t began, struct result *result);
/* After a job: writes the files as it has left them to that empty file, and takes the descriptor. */
int batch_sandbox_export(struct batch_sandbox *sandbox, int file, struct error *err);
/* After a job: returns to the baseline, or else takes no further job. */
void batch_sandbox_restore(struct batch_sandbox *sandbox);
void batch_sandbox_close(struct batch_sandbox *sandbox);
