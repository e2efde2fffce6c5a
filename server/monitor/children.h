/* The monitor's child processes. It reaps them all, but in the end waits only for those that it forked itself. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

pid_t children_fork(void);
void children_reap(void);
/* Whether it has been forked here, and not yet reaped. */
bool children_include(pid_t pid);
/* Waits a bounded time for them to end. */
void children_close(void);
