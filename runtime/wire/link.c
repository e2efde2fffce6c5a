#include "runtime/wire/link.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Small amounts are not acknowledged, so that a short job needs no such frame at all. */
enum { ACK_BYTES_MIN = CHANNEL_WINDOW_BYTES / 4, QUEUED_BYTES = 2 * FRAME_CHUNK_BYTES };

static enum side opener_of(uint32_t id)
{
    return id % 2 ? SIDE_HOST : SIDE_INIT;
}

struct link link_make(enum side side)
{
    return (struct link){.side = side, .control.state = CONTROL_NEW, .last_id = side == SIDE_HOST ? UINT32_MAX : 0};
}

void link_free(struct link *link)
{
    buffer_free(&link->reader.bytes);
    buffer_free(&link->out);
    free(link->channels);
    *link = link_make(link->side);
}

struct channel *link_find(struct link *link, uint32_t id)
{
    for (size_t i = 0; i < link->count; i++)
        if (link->channels[i].id == id)
            return &link->channels[i];
    return id == CONTROL_CHANNEL ? &link->control : NULL;
}

/* Returns NULL unless the frame opens a channel that `sender` may open. */
static struct channel *add_channel(struct link *link, enum side sender, const struct frame *frame)
{
    struct channel channel = {.id = frame->channel};
    if (opener_of(frame->channel) != sender || link->opened_by[sender] == LINK_CHANNELS_MAX ||
        (sender == SIDE_INIT && link->control.state != CONTROL_NETWORKED) || !channel_apply(&channel, sender, frame))
        return NULL;
    link->channels = xrealloc(link->channels, (link->count + 1) * sizeof(channel));
    link->channels[link->count] = channel;
    link->opened_by[sender]++;
    return &link->channels[link->count++];
}

static bool apply(struct link *link, struct channel *channel, enum side sender, const struct frame *frame)
{
    if (!channel_apply(channel, sender, frame))
        return false;
    if (channel->state == CHANNEL_CLOSED) {
        link->opened_by[opener_of(channel->id)]--;
        *channel = link->channels[--link->count];
    }
    return true;
}

int link_receive(struct link *link, struct frame *frame, struct operation **owner)
{
    int found;
    while ((found = frame_next(&link->reader, frame)) > 0) {
        struct channel *channel = link_find(link, frame->channel);
        *owner = channel ? channel->owner : NULL;
        if (channel)
            return apply(link, channel, !link->side, frame) ? 1 : -1;
        if (add_channel(link, !link->side, frame))
            return 1;
        if (link->side == SIDE_HOST)
            return -1;
    }
    return found;
}

uint32_t link_open(struct link *link, struct frame frame, struct operation *owner)
{
    do
        frame.channel = link->last_id += 2;
    while (link_find(link, frame.channel));
    struct channel *channel = add_channel(link, link->side, &frame);
    if (!channel)
        return 0;
    channel->owner = owner;
    frame_append(&link->out, &frame);
    return frame.channel;
}

bool link_try_send(struct link *link, const struct frame *frame)
{
    struct channel *channel = link_find(link, frame->channel);
    if (!channel || (channel->is_reset && link->side == SIDE_HOST))
        return true;
    if (!apply(link, channel, link->side, frame))
        return false;
    frame_append(&link->out, frame);
    return true;
}

void link_send(struct link *link, struct frame frame)
{
    if (!link_try_send(link, &frame))
        abort();
}

void link_send_text(struct link *link, enum frame_kind kind, uint32_t id, const char *text)
{
    link_send(link, (struct frame){kind, id, .body = text, .length = strlen(text)});
}

void link_close(struct link *link, uint32_t id, int error, const char *reason)
{
    struct channel *channel = id == CONTROL_CHANNEL ? NULL : link_find(link, id);
    if (!channel)
        return;
    channel->owner = NULL;
    if (link->side == SIDE_HOST)
        link_send(link, (struct frame){FRAME_RESET, id});
    else
        link_send(link, (struct frame){FRAME_CLOSE, id, &(struct wire_close){(uint32_t)error}, reason,
                                       reason ? strnlen(reason, FRAME_TEXT_MAX) : 0});
}

bool link_has_window(struct link *link, uint32_t id)
{
    const struct channel *channel = link_find(link, id);
    return channel && !channel->is_reset && !channel->has_sent_end[link->side] &&
           channel->unacknowledged[link->side] < CHANNEL_WINDOW_BYTES;
}

bool link_has_room(const struct link *link)
{
    return link->out.length < QUEUED_BYTES;
}

bool link_wants_data(struct link *link, uint32_t id)
{
    return link_has_room(link) && link_has_window(link, id);
}

void link_acknowledge(struct link *link, uint32_t id, size_t held)
{
    const struct channel *channel = link_find(link, id);
    size_t received = channel ? channel->unacknowledged[!link->side] : 0;
    if (received >= held + ACK_BYTES_MIN)
        link_send(link, (struct frame){FRAME_ACK, id, &(struct wire_ack){(uint32_t)(received - held)}});
}

int link_flush(struct link *link, int fd)
{
    ssize_t written = link->out.length ? write(fd, link->out.data, link->out.length) : 0;
    if (written < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : -1;
    buffer_drop_front(&link->out, (size_t)written);
    return 0;
}
