#include "cmd/init/channel.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/wire/layout.h"

void channel_send(struct channel *channel, enum frame_kind kind, const void *head, size_t head_length, const void *body,
                  size_t body_length)
{
    if (channel->standalone)
        return;
    buffer_truncate(&channel->outgoing, 0);
    frame_append(&channel->outgoing, kind, head, head_length, body, body_length);
    if (write_all(STDOUT_FILENO, channel->outgoing.data, channel->outgoing.length) < 0)
        _exit(EXIT_CANNOT_RUN);
}

void channel_send_empty(struct channel *channel, enum frame_kind kind)
{
    channel_send(channel, kind, NULL, 0, NULL, 0);
}

bool channel_take(struct channel *channel, struct frame *frame)
{
    int outcome = frame_next(&channel->reader, frame);
    if (outcome < 0)
        channel_fail(channel, "the init got a malformed frame");
    return outcome > 0;
}

bool channel_fill(struct channel *channel)
{
    long got = frame_reader_fill(&channel->reader, channel->input);
    if (got > 0 || (got < 0 && errno == EINTR))
        return true;
    if (!channel->standalone)
        _exit(0);
    return false;
}

void channel_wait(struct channel *channel, struct frame *frame)
{
    while (!channel_take(channel, frame))
        if (!channel_fill(channel))
            channel_fail(channel, "the job file ends before the job starts");
}

void channel_fail(struct channel *channel, const char *format, ...)
{
    struct error err;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&err, ERROR_SANDBOX_FAILED, format, arguments);
    va_end(arguments);
    if (channel->standalone)
        dprintf(STDERR_FILENO, "runtier: %s\n", err.message);
    channel_send(channel, FRAME_FAILED, NULL, 0, err.message, strlen(err.message));
    _exit(EXIT_CANNOT_RUN);
}
