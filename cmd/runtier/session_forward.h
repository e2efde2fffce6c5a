/* `runtier session forward`: a local port whose connections lead to a port in a session, through the server. */
#pragma once

#include "cmd/runtier/options.h"

/* It runs until a signal, or until a connection finds that the session has gone. Returns the exit code. */
int session_forward(struct invocation *invocation);
