/* The queue of tool calls. They run one at a time, in the order of arrival, since they share a workspace. */
#pragma once

#include "cmd/mcp/batch.h"
#include "cmd/mcp/images.h"
#include "cmd/mcp/rpc.h"

struct calls {
    const struct node *terms;
    struct call *first; /* the call that is running */
    struct album album;
    bool needs_survey;       /* the workspace may hold images from before this connection */
    bool workspace_was_lost; /* the model has yet to be told of the loss */
    struct buffer out;       /* lines for the client */
};

/* These three fail only if the socket to the parent has closed. `batch` is NULL for a request outside any batch. */
int calls_add(struct calls *calls, const struct rpc_request *request, struct batch *batch);
/* A cancelled call is never answered. */
int calls_cancel(struct calls *calls, const struct node *id);
int calls_take_answer(struct calls *calls);
