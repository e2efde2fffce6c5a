/*
 * The Python that keeps a session's variables (python/session_interpreter.py). It is the one process that outlasts a
 * job. Between jobs it is stopped, so that it uses nothing that no job is charged for.
 */
#pragma once

#include "cmd/init/spawn.h"

/* Gives it a job, and starts it first if need be. */
void session_interpreter_run(const struct spawn *spawn);
/* Its process, whose end is also the end of the job that it is running. */
struct child *session_interpreter_child(void);
/* The job's exit code once it has finished the job by itself; -1 until then. */
int session_interpreter_exit_code(void);

/* When any job ends: stops it, and returns its pid, which is to be spared. 0 if it is gone or was interrupted. */
pid_t session_interpreter_pause(void);
bool session_interpreter_is_paused(void);
/*
 * Between jobs it is killed if it runs again, since a timer of its own can send it SIGCONT. Both return false if
 * variables have been lost since the last call of either.
 */
bool session_interpreter_start_guarding(void);
bool session_interpreter_stop_guarding(void);
