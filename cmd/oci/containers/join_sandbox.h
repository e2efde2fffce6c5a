/*
 * Engines find a container's network, files and statistics through its pid, so a stand-in joins the namespaces and
 * cgroups of its sandbox.
 */
#pragma once

#include <sys/types.h>

#include "runtime/base/error.h"

/* Failures are ignored, since no limit depends on this. */
void join_cgroups_of(struct arena *arena, pid_t sandbox);
/* Joins the network, IPC, UTS and mount namespaces. Afterwards none of the host's files can be reached by name. */
int join_namespaces_of(struct arena *arena, pid_t sandbox, struct error *err);
