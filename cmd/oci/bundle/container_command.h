/* Engines tell a missing command from other failures by runc's message at `create`. This gives it for other runtimes.
 */
#pragma once

#include "runtime/base/node.h"

/* Fails only if the command is certainly not there. Paths in `tree` must be absolute. */
int command_check(struct arena *arena, const struct node *tree, struct error *err);
