/*
 * gVisor applies RLIMIT_NPROC to each user apart, so root could have `pids` processes under each of its ids. Where jobs
 * have a user namespace of their own, they are therefore counted by a cgroup of gVisor's kernel, which they cannot see.
 *
 * Releases from 2023 on put each task in a cgroup of every controller, and then check only a random one when it forks.
 * They still count correctly, so there the init kills what is beyond the limit. That takes several users at once, since
 * RLIMIT_NPROC stops a single one.
 */
#pragma once

#include "runtime/wire/frame.h"

/* Makes the cgroup if the init was given the capability for that, as it is on gVisor alone. */
void task_limit_setup(void);
/* Before a job is started. Returns false if the limit leaves no room for it. */
bool task_limit_admits(const struct wire_start *start);
/* Returns the descriptor that task_limit_enter needs, or -1. */
int task_limit_fd(void);
/* Moves the calling child into the cgroup, if there is one. Sets errno. */
int task_limit_enter(void);
