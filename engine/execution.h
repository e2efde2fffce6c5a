/* The one way from a plan to an audited result, shared by every entrance. The result always gets a verdict. */
#pragma once

#include "engine/prepared_sandbox.h"

/* Runs the plan in a new sandbox, on the first class of its tier that works. */
void engine_run(struct engine *engine, const struct plan *plan, const struct job_io *io, struct result *result);
/*
 * Runs the plan in a prepared sandbox that is already waiting, which the caller closes. Unless the prepared sandbox is
 * a session's, a job that finds its sandbox dead runs in a new one.
 */
void engine_run_in(struct prepared_sandbox *prepared, const struct plan *plan, const struct job_io *io,
                   struct result *result);
/* Runs a plan on one class, unaudited, and waits for the teardown. `kernel` is what its init reported. */
void engine_try_class(struct engine *engine, const struct plan *plan, const struct runtime_class *class,
                      struct result *result, struct kernel_identity *kernel);
