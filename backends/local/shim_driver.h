/*
 * Running a sandbox under a shim. The driver is a process that stays beside the shim for the sandbox's life: it waits
 * for the task, passes OOM kills on to the supervisor, and in the end asks the shim to clear up.
 *
 * A shim is given a /run and a cgroup tree of its own. So its sockets, state, network namespace and cgroups go with the
 * sandbox even if it crashes, and all that it starts stays within the sandbox's limits.
 */
#pragma once

#include "backends/local/runtime.h"

/* This is the `start` operation of a shim's local_runtime. */
int start_under_shim(const struct launch *launch, struct error *err);
