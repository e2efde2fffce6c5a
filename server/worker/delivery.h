/* Sending a job's result to its client, who may be slow to read it, without keeping the job's slot or session. */
#pragma once

#include "server/worker/sender.h"
#include "server/worker/worker.h"

/* Keeps the result if the request has a key, reports to the monitor, and sends the reply or leaves a process to. */
void deliver_result(const struct worker_state *worker, struct active_request *active, struct event_stream *events,
                    struct kept_result *kept);
