/* The monitor's child processes. It reaps them all, but in the end waits only for those that it forked itself. */
#pragma once

#include <sys/types.h>

pid_t children_fork(void);
void children_reap(void);
/* Waits a bounded time for them to end. */
void children_close(void);
