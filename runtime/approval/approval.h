/*
 * Asks for approval to run a job. The job's input and files are copied first, so that what runs is what was shown and
 * hashed, even if the originals change during the wait.
 */
#pragma once

#include "runtime/audit/log.h"
#include "runtime/policy/plan.h"

struct approval_question {
    const char *id; /* the run's id */
    const struct plan *plan;
    int input, cancel; /* as in struct job_io; either may be -1 */
    bool may_use_terminal;
};

/* A zeroed job is empty. It holds pointers into itself, so it must not be moved. */
struct approved_job {
    struct arena arena;
    struct spool copies;
    struct request request;
    struct plan plan; /* borrows from the original plan */
    struct digest digest;
};

/*
 * Returns the plan to run: the original if its role needs no approval, or else the copy in `job`. Any answer but yes
 * gives NULL. The answer is in the audit log before this returns. Free the job either way.
 */
const struct plan *approval_obtain(struct approved_job *job, const struct approval_question *question,
                                   const struct audit_log *audit, struct error *err);
void approved_job_free(struct approved_job *job);
