#include "runtime/wire/streams.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/files.h"

enum { EVENTS_AT_ONCE = 8 };

struct stream {
    uint32_t channel, watched;
    int fd;
    struct buffer pending; /* for the socket */
    bool sent_end, got_end, got_reset, is_shut_down, is_unwritable;
};

void reset_on_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

int streams_begin(struct streams *streams, struct link *link)
{
    *streams = (struct streams){.link = link, .events = epoll_create1(EPOLL_CLOEXEC)};
    return streams->events < 0 ? -1 : 0;
}

void streams_free(struct streams *streams)
{
    streams_reset_all(streams);
    close_fd(&streams->events);
    free_pointer(&streams->items);
}

static struct stream *find(const struct streams *streams, uint32_t channel)
{
    for (size_t i = 0; i < streams->count; i++)
        if (streams->items[i].channel == channel)
            return &streams->items[i];
    return NULL;
}

/* A socket that waits for nothing leaves the set, which would otherwise go on reporting its hang-up. */
static void watch(const struct streams *streams, struct stream *stream, uint32_t wanted)
{
    int change = stream->watched ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (wanted != stream->watched)
        epoll_ctl(streams->events, wanted ? change : EPOLL_CTL_DEL, stream->fd,
                  &(struct epoll_event){wanted, {.u32 = stream->channel}});
    stream->watched = wanted;
}

static void drop(struct streams *streams, struct stream *stream, bool abruptly)
{
    /* After a clean end the host waits for the init's close, since a reset could overtake the last of the data. */
    if (abruptly || streams->link->side == SIDE_INIT)
        link_close(streams->link, stream->channel, abruptly ? ECONNRESET : 0, NULL);
    watch(streams, stream, 0);
    if (abruptly)
        reset_on_close(stream->fd);
    close(stream->fd);
    buffer_free(&stream->pending);
    *stream = streams->items[--streams->count];
}

static void write_pending(struct stream *stream)
{
    ssize_t written = send(stream->fd, stream->pending.data, stream->pending.length, MSG_NOSIGNAL);
    if (written < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    /* The stream stays, because what the socket's peer sent before it left is still to be read. */
    stream->is_unwritable |= written < 0;
    buffer_drop_front(&stream->pending, written < 0 ? stream->pending.length : (size_t)written);
}

/* The stream may be gone afterwards. */
static void advance(struct streams *streams, struct stream *stream)
{
    if (stream->pending.length)
        write_pending(stream);
    if (!stream->got_reset)
        link_acknowledge(streams->link, stream->channel, stream->pending.length);
    bool flushed = stream->pending.length == 0;
    if (flushed && stream->got_end && !stream->is_shut_down) {
        shutdown(stream->fd, SHUT_WR);
        stream->is_shut_down = true;
    }
    if (stream->is_unwritable && stream->sent_end)
        drop(streams, stream, true);
    else if (flushed && (stream->got_reset || (stream->got_end && stream->sent_end)))
        drop(streams, stream, stream->got_reset);
    else
        watch(streams, stream,
              (link_has_window(streams->link, stream->channel) ? EPOLLIN : 0) | (flushed ? 0 : EPOLLOUT));
}

void streams_attach(struct streams *streams, uint32_t channel, int fd)
{
    /* The other end may use an id again while this one is still writing the last connection's data. */
    struct stream *earlier = find(streams, channel);
    if (earlier || streams->count == LINK_CHANNELS_MAX) {
        reset_on_close(fd);
        close(fd);
        streams_reset(streams, channel);
        return;
    }
    streams->items = xrealloc(streams->items, (streams->count + 1) * sizeof(*streams->items));
    streams->items[streams->count++] = (struct stream){.channel = channel, .fd = fd};
    advance(streams, &streams->items[streams->count - 1]);
}

void streams_reset(struct streams *streams, uint32_t channel)
{
    struct stream *stream = find(streams, channel);
    if (stream)
        drop(streams, stream, true);
    else
        link_close(streams->link, channel, ECONNRESET, NULL);
}

void streams_reset_all(struct streams *streams)
{
    while (streams->count)
        drop(streams, &streams->items[0], true);
}

void streams_take_frame(struct streams *streams, const struct frame *frame)
{
    struct stream *stream = find(streams, frame->channel);
    if (!stream)
        return;
    if (frame->kind == FRAME_DATA)
        buffer_append(&stream->pending, frame->body, frame->length);
    stream->got_end |= frame->kind == FRAME_END;
    stream->got_reset |= frame->kind == FRAME_RESET;
    if (frame->kind == FRAME_CLOSE)
        stream->got_reset = FRAME_HEAD(frame, struct wire_close).error || !stream->got_end || !stream->sent_end;
    advance(streams, stream);
}

/* Returns false if the socket has failed. */
static bool read_socket(struct streams *streams, struct stream *stream)
{
    static char chunk[FRAME_CHUNK_BYTES];
    ssize_t got = read(stream->fd, chunk, sizeof(chunk));
    if (got < 0)
        return errno == EAGAIN || errno == EINTR;
    stream->sent_end = got == 0;
    link_send(streams->link,
              (struct frame){got ? FRAME_DATA : FRAME_END, stream->channel, .body = chunk, .length = (size_t)got});
    return true;
}

void streams_pump(struct streams *streams)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    int count = epoll_wait(streams->events, events, EVENTS_AT_ONCE, 0);
    for (int i = 0; i < count; i++) {
        struct stream *stream = find(streams, events[i].data.u32);
        if (stream && link_has_window(streams->link, stream->channel) && !read_socket(streams, stream))
            drop(streams, stream, true);
        else if (stream)
            advance(streams, stream);
    }
}

bool streams_have_unread(const struct streams *streams)
{
    for (size_t i = 0; i < streams->count; i++)
        if (!streams->items[i].sent_end && poll(&(struct pollfd){streams->items[i].fd, POLLIN, 0}, 1, 0) > 0)
            return true;
    return false;
}

bool streams_have_unwritten(const struct streams *streams)
{
    for (size_t i = 0; i < streams->count; i++)
        if (streams->items[i].pending.length)
            return true;
    return false;
}
