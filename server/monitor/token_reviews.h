/* Callers that are service accounts. runtier-kube asks the cluster whose a token is, and the answer is kept a while. */
#pragma once

#include "server/monitor/queue.h"

/* Takes the request, and gives it to request_dispatch, after a review of its token if that needs one. */
void token_reviews_dispatch(struct queued_request *request, const char *token);
