/* Planning a job in a session, whose sandbox has fixed most of what a request can ask for. */
#pragma once

#include "server/planning/session_spec.h"

/* `head` is the session's, planned under the policy in force. The request gets the session's settings filled in. */
int session_job_plan(const struct session_spec *spec, const struct request_head *head, const struct engine *engine,
                     struct request *request, struct plan *plan, struct error *err);
