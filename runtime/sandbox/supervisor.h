/*
 * Running one job in a waiting sandbox: load it, run it, collect its files. The init is inside the sandbox, so nothing
 * it says is trusted: each phase allows only some frames and has a deadline, and a violation ends the sandbox.
 */
#pragma once

#include "runtime/sandbox/job_io.h"
#include "runtime/sandbox/sandbox.h"

/*
 * Sets the result's verdict, output, files and usage. When it returns, no process of the job is left. Streamed output
 * that the caller has not yet taken is still in the result, for nonblocking_output_flush.
 */
void supervise(struct sandbox *sandbox, const struct plan *plan, const struct buffer *filter, const struct job_io *io,
               struct result *result);
