/* Judging a request's head under the policy in force, which tells admission what the request needs. */
#pragma once

#include "server/monitor/queue.h"
#include "server/planning/session_opening.h"

/*
 * Sets the request's role, limits, pool key and admission entry, or else its command's refusal. Returns the name of its
 * idempotency key, which is empty if it has none or is refused. Call it again after a reload.
 */
struct digest request_plan(struct queued_request *request);
/* The same, but it leaves the plan in `opening`, which the caller frees. Only its head is used outside a session. */
void request_plan_opening(struct queued_request *request, struct opening *opening);
