#include "server/protocol/tool_channel.h"

#include <string.h>

#include "runtime/base/files.h"

int tool_send(int channel, void *head, size_t head_size, const struct buffer *rest)
{
    uint64_t length = rest->length;
    memcpy(head, &length, sizeof(length));
    return write_all(channel, head, head_size) < 0 ? -1 : write_all(channel, rest->data, rest->length);
}

int tool_receive(int channel, void *head, size_t head_size, size_t rest_max, struct buffer *rest)
{
    uint64_t length;
    if (read_fully(channel, head, head_size) < 0)
        return -1;
    memcpy(&length, head, sizeof(length));
    if (length > rest_max || read_fully(channel, buffer_reserve(rest, length), length) < 0)
        return -1;
    buffer_commit(rest, length);
    return 0;
}

bool tool_operation_is_job(uint64_t operation)
{
    return operation == TOOL_RUN || operation == TOOL_RUN_COMMAND || operation == TOOL_LIST_IMAGES;
}
