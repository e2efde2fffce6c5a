/* Collects the replies to a JSON-RPC batch, which are sent as one list once the last of them is ready. */
#pragma once

#include "runtime/base/buffer.h"

enum { BATCH_MESSAGES_MAX = 1024 };

struct batch {
    struct buffer replies; /* one a line */
    size_t references;
};

/* The batch is reference-counted, and the caller holds the first reference. */
struct batch *batch_begin(void);
/*
 * These accept NULL, for a message outside any batch. The last release appends the list to `out` and frees the batch.
 */
void batch_hold(struct batch *batch);
void batch_release(struct batch *batch, struct buffer *out);
/* Returns the buffer for a reply: the batch's own, or `out` if `batch` is NULL. */
struct buffer *batch_replies(struct batch *batch, struct buffer *out);
