/* The commands for a session's detached processes. Each returns the exit code. */
#pragma once

#include "cmd/runtier/options.h"

/* `runtier run --detach`. */
int run_detached(struct invocation *invocation);

/* Their operands are the action, the session, and the process if they take one. */
int session_ps(struct invocation *invocation);
int session_logs(struct invocation *invocation);
int session_kill(struct invocation *invocation);
int session_inspect(struct invocation *invocation);
