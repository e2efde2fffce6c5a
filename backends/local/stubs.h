/*
 * gVisor runs each of a job's processes in a host process of its own, a stub, and the host schedules those as equals
 * of gVisor's kernel and of the init. Behind a few hundred busy ones, each system call of the init waits about a
 * second.
 */
#pragma once

#include "backends/local/cgroup.h"

/* A zeroed structure, as other backends have, makes these functions do nothing. */
struct stubs {
    struct arena arena;
    struct names others; /* the pids of the sandbox's processes from before it had a job */
    bool are_demoted;
};

/* Call it while the init is alone in the sandbox. */
void stubs_begin(struct stubs *stubs, const struct cgroup *cgroup);
/* Lets the job's processes run only when the rest of the sandbox is idle. Returns false if the sandbox has no stubs. */
bool stubs_demote(struct stubs *stubs, const struct cgroup *cgroup);
/* Restores their priority, since gVisor reuses its stubs for later jobs. */
void stubs_restore(struct stubs *stubs, const struct cgroup *cgroup);
