/* Implements runc's verbs, with runc's states and messages, for a container that has a stand-in. */
#pragma once

#include "cmd/oci/containers/driver.h"

/*
 * Returns the exit code. `create` and `run` take a container that has just been saved, and remove its record if they
 * fail.
 */
int lifecycle_run(const struct container *container, const struct guest_operations *operations,
                  const struct command_line *cmdline, struct error *err);
/* Returns the object that the verb `state` prints. */
const struct node *lifecycle_state(const struct container *container);
