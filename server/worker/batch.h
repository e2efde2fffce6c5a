/* A batch in a worker, which gets its slots from the monitor and sends its results to the front. */
#pragma once

#include "server/worker/active_request.h"

/* Returns once the request has ended. */
void start_batch(struct active_request *request);
