/* A job's way through a worker, from its request to its result: in a new sandbox, a pool's member or a session. */
#pragma once

#include "server/worker/active_request.h"

/* In a session it starts an operation and returns. Elsewhere it returns once the request has ended. */
void start_job(struct active_request *request);
