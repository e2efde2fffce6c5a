/*
 * Reaping, the deadline, and ending every process of the job. This is done in signal handlers, so that it still
 * happens on time while the init is blocked on a reader that has stalled.
 */
#pragma once

#include "cmd/init/spawn.h"

/* Returns a descriptor that becomes readable when a job has ended. */
int lifetime_setup(struct channel *channel);
/* Starts the clock. The handlers wait until they are told which process to follow. */
void lifetime_begin(const struct job *job);
void lifetime_follow(pid_t process, int exec_errno);
bool lifetime_is_over(void);
void lifetime_kill(void);
/* Kata does not tell the host that its guest killed a process for memory, so the init ends the job for that.
 * Returns the milliseconds until it should look again, or -1. */
int lifetime_watch_memory(void);
/* Ends the job but not its main process, which stays as the resident: stopped, and spared when other jobs end. */
void lifetime_end_sparing_main(int exit_code);
/* 0 if there is none. */
pid_t lifetime_resident(void);
/* Returns once no process but the init and the resident is left. */
struct wire_exit lifetime_finish(void);
/* The same between jobs. */
void lifetime_end_all(void);
/* Until the next job, kills the resident if it runs again: a timer of its own can send it SIGCONT. */
void lifetime_guard_resident(void);
