/* `runtier audit list`. */
#pragma once

#include "cmd/runtier/options.h"
#include "runtime/base/state.h"

/* Returns the exit code. */
int audit_list(struct invocation *invocation, const struct state *state);
