#include "cmd/mcp/batch.h"

#include <stdlib.h>
#include <string.h>

#include "server/protocol/tool_channel.h"

struct batch *batch_begin(void)
{
    struct batch *batch = xcalloc(1, sizeof(*batch));
    batch->references = 1;
    return batch;
}

void batch_hold(struct batch *batch)
{
    if (batch)
        batch->references++;
}

/* JSON-RPC forbids an empty list, so a batch of notifications gets no line at all. */
static void write_list(struct buffer *replies, struct buffer *out)
{
    if (!replies->length)
        return;
    for (char *end = replies->data; (end = strchr(end, '\n'));)
        *end = end[1] ? ',' : ']';
    buffer_format(out, "[%s\n", replies->data);
    buffer_free(replies);
}

void batch_release(struct batch *batch, struct buffer *out)
{
    if (!batch)
        return;
    /* The images of many calls could fill memory, so a very long list goes out in parts. */
    if (--batch->references == 0 || batch->replies.length > TOOL_MESSAGE_MAX)
        write_list(&batch->replies, out);
    if (batch->references == 0)
        free(batch);
}

struct buffer *batch_replies(struct batch *batch, struct buffer *out)
{
    return batch ? &batch->replies : out;
}
