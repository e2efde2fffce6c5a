/* The queue of tool calls. They run one at a time, in the order of arrival, since they share a workspace. */
#pragma once

#include "cmd/mcp/batch.h"
#include "cmd/mcp/images.h"
#include "cmd/mcp/rpc.h"

struct call_queue {
    const struct node *settings;
    struct call *first; /* the call that is running */
    struct seen_images seen_images;
    bool needs_image_scan; /* the workspace may hold images from before this connection */
    /* The model has yet to be told of these two. */
    struct error ending;
    bool state_was_lost;
    struct buffer out; /* lines for the client */
};

/* These three fail only if the socket to the parent has closed. `batch` is NULL for a request outside any batch. */
int call_queue_add(struct call_queue *queue, const struct rpc_request *request, struct batch *batch);
/* A cancelled call is never answered. */
int call_queue_cancel(struct call_queue *queue, const struct node *id);
int call_queue_take_answer(struct call_queue *queue);
