/* `runtier session cp`. */
#pragma once

#include "cmd/runtier/options.h"

/* Returns the exit code. */
int session_copy(struct invocation *invocation);
