/*
 * Engines recognise a missing command by the message that runc gives at `create`. This module makes the same check,
 * with the same message, for the other runtimes.
 */
#pragma once

#include "runtime/base/node.h"

/* Fails only if the command is certainly missing from the container's root. Paths in `tree` must be absolute. */
int command_check(struct arena *arena, const struct node *tree, struct error *err);
