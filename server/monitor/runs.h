/* Listing and ending what runs or waits: a caller's own, or for an administrator everyone's. */
#pragma once

#include "server/monitor/queue.h"

void runs_list(struct queued_request *request);
void runs_cancel(struct queued_request *request);
/* After a reload: ends the work of callers that the policy no longer has. */
void runs_review(void);

/* Has it audited if the request's caller is not the owner. Call it before the request is answered. */
void admin_record(const struct queued_request *request, const char *action, const char *id,
                  const struct account *owner);
