/* Starting a process as the job's user, with its limits and its filter. */
#pragma once

#include "cmd/init/children.h"
#include "cmd/init/command.h"
#include "cmd/init/terminal.h"

enum { SPAWN_CONTROL_FD = 3 };

struct spawn {
    struct command *command;
    const int *stdio; /* the three that it is to have */
    int control;      /* if not 0, it becomes SPAWN_CONTROL_FD */
    int exec_pipe;    /* if not 0, the child holds it until it executes or exits */
    job_mark mark;
    /* If set, its stdio is this terminal, and it becomes the leader of a session that is controlled by it. */
    const struct terminal *terminal;
};

/* The init's ends do not block. `owner` is NULL for the sandbox's account. Sets errno. */
int spawn_make_pipes(const struct account_ids *owner, int own_ends[3], int job_ends[3]);
/* Watches the new process as `child`. If none could be made, the child counts as one that has exited. */
void spawn_child(struct child *child, const struct spawn *spawn);
/* For a child that another process has forked for the init. */
_Noreturn void spawn_become_job(const struct spawn *spawn, struct spawn_failure *failure);
/* For a child that has executed its program or given up. */
bool spawn_has_failed(const struct child *child);
/*
 * For a child that has exited or is to be forgotten: why its program did not start, as an errno, or 0 if it did.
 * `ending` may be NULL. If the child could not be confined, this ends the sandbox.
 */
int spawn_take_failure(struct child *child, enum job_ending *ending);
