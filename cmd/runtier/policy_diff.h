/* `runtier policy diff`. */
#pragma once

#include "cmd/runtier/options.h"

/* Returns the exit code. */
int policy_diff(struct invocation *invocation);
