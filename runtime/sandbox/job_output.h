/* A job's stdout and stderr on their way to the result and the caller: masked, capped, copied and passed on. */
#pragma once

#include "runtime/sandbox/job_io.h"

struct job_output {
    const struct job_io *io;
    struct output_stream *streams; /* the result's */
    struct mask_stream masks[2];
    struct mask_stream rich_output_mask;
    bool watcher_is_behind;
    struct error lost; /* why some could not be written, unless the reader only went away */
};

/* These two fail if output could not be written, after which the job is to be cancelled. No frame ends the stream. */
int job_output_take(struct job_output *output, int stream, const struct frame *frame);
int job_output_push(struct job_output *output, int stream);
/*
 * Adds a piece of a notebook job's rich output to the result, up to the output limit. It fails in the same way. Call it
 * without a frame once stdout has ended.
 */
int job_output_take_rich(struct job_output *output, struct result *result, const struct frame *frame);

void job_output_notify(struct job_output *output);
/* How many bytes are waiting for the reader of a stream that is passed on as it comes. */
size_t job_output_unread(const struct job_output *output, int stream);
