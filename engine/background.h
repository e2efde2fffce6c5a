/* Watching over what runs in a session while it has no job: its memory, and what it reaches on the network. */
#pragma once

#include "runtime/sandbox/supervisor.h"

struct background {
    struct operation operation;
    struct supervisor *supervisor;
    const struct audit_log *audit;
    int64_t next_check, next_record;
    bool has_unrecorded;
};

/* It does nothing if it has been started already. While nothing runs it never wakes the loop. */
void background_start(struct background *background, struct supervisor *supervisor, const struct audit_log *audit);
/* Audits what has been reached since the last job, before a new job's list begins or the session ends. */
void background_record(struct background *background);
