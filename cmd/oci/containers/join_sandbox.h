/* Engines find a container's network, files and statistics through its pid, so a stand-in goes where its sandbox is. */
#pragma once

#include <sys/types.h>

#include "runtime/base/error.h"

/* As far as it can: no limit depends on it. */
void join_cgroups_of(struct arena *arena, pid_t sandbox);
/* Its network, IPC, UTS and mount namespaces. Afterwards none of the host's files can be reached by name. */
int join_namespaces_of(struct arena *arena, pid_t sandbox, struct error *err);
