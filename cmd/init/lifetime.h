/*
 * Reaping, the deadline, and ending every process of the job. This is done in signal handlers, so that it still
 * happens on time while the init is blocked on a reader that has stalled.
 */
#pragma once

#include "cmd/init/spawn.h"

/* Returns a descriptor that becomes readable when a job has ended. */
int lifetime_setup(struct channel *channel);
void lifetime_begin(struct channel *channel, struct job *job, const int stdio[3]);
bool lifetime_is_over(void);
void lifetime_kill(void);
/* Returns once no process but the init is left. */
struct wire_exit lifetime_finish(void);
