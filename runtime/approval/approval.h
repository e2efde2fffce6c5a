/*
 * Asks for approval to run a job. The job's input and files are copied first, so that what runs is what was shown and
 * hashed, even if the originals change during the wait.
 */
#pragma once

#include "runtime/audit/log.h"
#include "runtime/policy/plan.h"

/* A batch, whose jobs are planned one at a time. Nobody else can change their contents, so those are not copied. */
struct approval_batch {
    uint64_t job_count;
    bool has_setup;
    const struct names *preloads;
    /* Index -1 is the setup. The plan lasts until the next call. */
    const struct plan *(*plan_job)(void *context, int64_t index);
    void *context;
};

struct approval_question {
    const char *id; /* the run's id */
    const struct plan *plan;
    int input, cancel; /* as in struct job_io; either may be -1 */
    bool may_use_terminal;
    const struct approval_batch *batch; /* NULL for one job. With one, `plan` has only its sandbox and its files */
};

/* A zeroed job is empty. It holds pointers into itself, so it must not be moved. */
struct approved_job {
    struct arena arena;
    struct spool copies;
    struct request request;
    struct plan plan; /* borrows from the original plan */
    const struct approval_batch *batch;
    struct digest digest;
};

/*
 * Returns the plan to run: the original if its role needs no approval, or else the copy in `job`. Any answer but yes
 * gives NULL. The answer is in the audit log before this returns. Free the job either way.
 */
const struct plan *approval_obtain(struct approved_job *job, const struct approval_question *question,
                                   const struct audit_log *audit, struct error *err);
void approved_job_free(struct approved_job *job);
