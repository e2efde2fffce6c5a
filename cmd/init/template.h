/*
 * A batch's template: a warm interpreter that stays, and forks a process for each job. It is that process's parent, and
 * reports how it ended. It runs as the job's user, so a job can end it, and the host then starts another.
 */
#pragma once

#include "cmd/init/interpreter_socket.h"

/* Takes a warm interpreter that has loaded its preloads. Both are borrowed until template_forget. */
void template_begin(struct child *interpreter, struct interpreter_socket *socket);
void template_forget(void);
bool template_is_alive(void);
/* Whether it has yet to say how its last job ended, or to hang up. */
bool template_is_busy(void);

/*
 * Has it fork the job as `child`, and takes `job_ends` and `message`. If it has gone before the fork, the job gets an
 * ordinary process instead. The command and the child are borrowed until template_end_job has returned true.
 */
void template_fork(struct command *command, struct child *child, int job_ends[3], struct buffer *message);
/* Kills the job's first process if that still runs. Call it again until it returns true. */
bool template_end_job(void);
