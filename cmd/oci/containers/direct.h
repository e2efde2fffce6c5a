/* Passes a command line on to runc or crun, which keep the container's state in the same root. */
#pragma once

#include <sys/types.h>

#include "cmd/oci/containers/container.h"

/* Starts the runtime as a child with this command line. The caller must then call direct_finish. */
pid_t direct_begin(const struct container *container, const struct command_line *cmdline, struct error *err);
/* Waits for the runtime and returns its exit code. If the runtime no longer has the container, removes its record. */
int direct_finish(const struct container *container, pid_t runtime);
/*
 * Executes the runtime in place of this process, or, if there is a record to remove afterwards, returns its exit code.
 */
int direct_run(const struct container *container, const struct command_line *cmdline, struct error *err);
/* Runs the runtime with a verb and no flags, and parses the JSON that it prints. `id` may be NULL. */
int direct_query(const struct container *container, const char *verb, const char *id, const struct node **answer,
                 struct error *err);
/* Gets the object that the verb `state` prints. */
int direct_state(const struct container *container, const struct node **state, struct error *err);
