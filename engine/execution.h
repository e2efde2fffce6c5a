/* The one way from a plan to an audited result, shared by every command and the server. The result always gets a
 * verdict. */
#pragma once

#include "engine/prepared_sandbox.h"
#include "runtime/approval/approval.h"
#include "runtime/audit/events.h"

/* One job's way through approval, the audit log and its sandbox. It points into itself, so it must not be moved. */
struct execution {
    struct prepared_sandbox *prepared;
    const struct plan *plan;
    struct job_io io;
    struct result *result;
    struct approved_job approved;
    struct arena arena;
    struct kept_copies copies;
    struct job job;
    int64_t began;
    bool is_refused; /* by its approver, which the audit log has already */
    bool has_decision_record, has_swept;
};

/* Runs the plan in a new sandbox, on the first class of its tier that works. */
void engine_run(struct engine *engine, const struct plan *plan, const struct job_io *io, struct result *result);
/* Runs the plan in a pool's member, which the caller closes. A job that finds that dead runs in a new sandbox. */
void engine_run_in_member(struct prepared_sandbox *member, const struct plan *plan, const struct job_io *io,
                          struct result *result);
/* Runs one of a batch's jobs, whose turn came at `began`, in a sandbox that is ready for it. */
void engine_run_in_batch(struct prepared_sandbox *sandbox, const struct plan *plan, const struct job_io *io,
                         int64_t began, struct result *result);

/*
 * Starts the plan's job in a session, as an operation of that sandbox's supervisor. It waits only for an approver and
 * for the audit log's disk. Call execution_end once `job.operation` is not running, which may be at once.
 */
void execution_begin(struct execution *execution, struct prepared_sandbox *session, const struct plan *plan,
                     const struct job_io *io, struct result *result);
void execution_end(struct execution *execution);

/* Runs a plan on one class, unaudited, and waits for the teardown. `kernel` is what its init reported. */
void engine_try_class(struct engine *engine, const struct plan *plan, const struct runtime_class *class,
                      struct result *result, struct kernel_identity *kernel);
