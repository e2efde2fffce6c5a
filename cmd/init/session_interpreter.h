/*
 * The Python that keeps a session's variables (python/session_interpreter.py). It runs one job at a time. Between jobs it
 * is paused unless it has other threads, so that an idle session uses nothing that admission has not counted.
 */
#pragma once

#include "cmd/init/spawn.h"

bool session_interpreter_is_free(void);
/* Gives it a job, and starts it first if need be. Returns the mark that it and its children have. */
job_mark session_interpreter_run(const struct spawn *spawn);
/* Its process, whose end is also the end of the job that it is running. */
struct child *session_interpreter_child(void);
/* The job's exit code once it has finished the job by itself; -1 until then. */
int session_interpreter_exit_code(void);
/* When that job is over, however it ended. */
void session_interpreter_release(void);

bool session_interpreter_is_paused(void);
/* Whether it is running although it has no job. */
bool session_interpreter_runs_by_itself(void);
/* After another job, which may have killed it: call this until it returns true, when that would be known. */
bool session_interpreter_has_settled(void);
/* True once for each time that its variables are lost. */
bool session_interpreter_take_loss(void);
