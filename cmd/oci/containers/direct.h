/* Passes a call on to runc or crun, which keep the container's state in the same root. */
#pragma once

#include <sys/types.h>

#include "cmd/oci/containers/container.h"

/* Starts the runtime on the call. direct_finish must follow. */
pid_t direct_begin(const struct container *container, const struct call *call, struct error *err);
/* Gives the runtime's exit code, and forgets the container if the runtime has. */
int direct_finish(const struct container *container, pid_t runtime);
/* Gives the exit code, unless this process could become the runtime. */
int direct_carry_out(const struct container *container, const struct call *call, struct error *err);
/* What the runtime prints for a verb without flags; `id` may be NULL. */
int direct_ask(const struct container *container, const char *verb, const char *id, const struct node **answer,
               struct error *err);
/* What `state` prints. */
int direct_state(const struct container *container, const struct node **state, struct error *err);
