/*
 * On gVisor, jobs that share a user namespace must all be forked inside it. The launcher is the process that does so.
 * What it forks are the init's children. It lasts while the sandbox has any other process. A job's root may kill or
 * stop it, and the next job then gets a new one, in a new namespace.
 */
#pragma once

#include "cmd/init/spawn.h"

/* Has the launcher start a child that calls spawn_become_job. Returns its pid. Sets errno. */
pid_t launcher_spawn(const struct spawn *spawn, struct spawn_failure *failure);
