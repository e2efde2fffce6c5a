/* Opening a session in a worker: creating, forking or resuming it. */
#pragma once

#include "server/worker/session.h"

/* The handler of those operations. It waits for the sandbox to start. */
void start_session(struct active_request *creation);
