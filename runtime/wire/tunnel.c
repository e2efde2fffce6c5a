#include "runtime/wire/tunnel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CHUNK_BYTES = 60 << 10, WINDOW_BYTES = 4 * CHUNK_BYTES, STREAMS_MAX = 2048, EVENTS_AT_ONCE = 8 };

struct tunnel_stream {
    uint32_t id, watched;
    int fd;
    struct buffer pending;
    size_t unacknowledged;
    bool sent_end, got_end, got_reset, shut, unwritable;
};

void reset_on_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

int tunnel_begin(struct tunnel *tunnel)
{
    *tunnel = (struct tunnel){.events = epoll_create1(EPOLL_CLOEXEC)};
    return tunnel->events < 0 ? -1 : 0;
}

void tunnel_send(struct tunnel *tunnel, struct tunnel_header header, const void *payload)
{
    buffer_append(&tunnel->out, &header, sizeof(header));
    buffer_append(&tunnel->out, payload, header.length);
}

static void say(struct tunnel *tunnel, enum tunnel_kind kind, uint32_t id, size_t count)
{
    tunnel_send(tunnel, (struct tunnel_header){.kind = kind, .id = id, .address = (uint32_t)count}, NULL);
}

static struct tunnel_stream *find(const struct tunnel *tunnel, uint32_t id)
{
    for (size_t i = 0; i < tunnel->count; i++)
        if (tunnel->streams[i].id == id)
            return &tunnel->streams[i];
    return NULL;
}

/* A socket that waits for nothing leaves the set, which would otherwise go on reporting its hang-up. */
static void watch(const struct tunnel *tunnel, struct tunnel_stream *stream, uint32_t wanted)
{
    if (wanted != stream->watched)
        epoll_ctl(tunnel->events,
                  !wanted           ? EPOLL_CTL_DEL
                  : stream->watched ? EPOLL_CTL_MOD
                                    : EPOLL_CTL_ADD,
                  stream->fd, &(struct epoll_event){wanted, {.u32 = stream->id}});
    stream->watched = wanted;
}

static void drop(struct tunnel *tunnel, struct tunnel_stream *stream, bool abruptly)
{
    watch(tunnel, stream, 0);
    if (abruptly)
        reset_on_close(stream->fd);
    close(stream->fd);
    buffer_free(&stream->pending);
    *stream = tunnel->streams[--tunnel->count];
}

static void write_pending(struct tunnel *tunnel, struct tunnel_stream *stream)
{
    ssize_t written = send(stream->fd, stream->pending.data, stream->pending.length, MSG_NOSIGNAL);
    if (written < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    /* What the socket's peer said before it left is still to be read. */
    stream->unwritable |= written < 0;
    size_t done = written < 0 ? stream->pending.length : (size_t)written;
    buffer_drop_front(&stream->pending, done);
    say(tunnel, TUNNEL_ACK, stream->id, done);
}

static bool may_read(const struct tunnel_stream *stream)
{
    return !stream->sent_end && !stream->got_reset && stream->unacknowledged + CHUNK_BYTES <= WINDOW_BYTES;
}

/* The stream may be gone afterwards. */
static void advance(struct tunnel *tunnel, struct tunnel_stream *stream)
{
    if (stream->pending.length)
        write_pending(tunnel, stream);
    bool flushed = stream->pending.length == 0;
    if (flushed && stream->got_end && !stream->shut) {
        shutdown(stream->fd, SHUT_WR);
        stream->shut = true;
    }
    if (stream->unwritable && stream->sent_end)
        tunnel_reset(tunnel, stream->id);
    else if (flushed && (stream->got_reset || (stream->got_end && stream->sent_end)))
        drop(tunnel, stream, stream->got_reset);
    else
        watch(tunnel, stream, (may_read(stream) ? EPOLLIN : 0) | (flushed ? 0 : EPOLLOUT));
}

void tunnel_attach(struct tunnel *tunnel, uint32_t id, int fd)
{
    if (tunnel->count == STREAMS_MAX || find(tunnel, id)) {
        reset_on_close(fd);
        close(fd);
        say(tunnel, TUNNEL_RESET, id, 0);
        return;
    }
    tunnel->streams = xrealloc(tunnel->streams, (tunnel->count + 1) * sizeof(*tunnel->streams));
    tunnel->streams[tunnel->count++] = (struct tunnel_stream){.id = id, .fd = fd};
    advance(tunnel, &tunnel->streams[tunnel->count - 1]);
}

void tunnel_reset(struct tunnel *tunnel, uint32_t id)
{
    struct tunnel_stream *stream = find(tunnel, id);
    say(tunnel, TUNNEL_RESET, id, 0);
    if (stream)
        drop(tunnel, stream, true);
}

void tunnel_reset_all(struct tunnel *tunnel)
{
    while (tunnel->count)
        tunnel_reset(tunnel, tunnel->streams[0].id);
}

static bool take(struct tunnel *tunnel, const struct tunnel_header *header, const char *payload)
{
    struct tunnel_stream *stream = find(tunnel, header->id);
    if (!stream)
        return true; /* It crossed this end's reset. */
    if (header->kind == TUNNEL_DATA)
        buffer_append(&stream->pending, payload, header->length);
    if (stream->pending.length > WINDOW_BYTES ||
        (header->kind == TUNNEL_ACK && header->address > stream->unacknowledged))
        return false;
    stream->unacknowledged -= header->kind == TUNNEL_ACK ? header->address : 0;
    stream->got_end |= header->kind == TUNNEL_END;
    stream->got_reset |= header->kind == TUNNEL_RESET;
    advance(tunnel, stream);
    return true;
}

int tunnel_next(struct tunnel *tunnel, struct tunnel_header *header, const char **payload)
{
    while (tunnel->in.length - tunnel->taken >= sizeof(*header)) {
        memcpy(header, tunnel->in.data + tunnel->taken, sizeof(*header));
        if (header->kind < TUNNEL_OPEN || header->kind > TUNNEL_RESET || header->length > CHUNK_BYTES)
            return -1;
        if (tunnel->in.length - tunnel->taken < sizeof(*header) + header->length)
            break;
        *payload = tunnel->in.data + tunnel->taken + sizeof(*header);
        tunnel->taken += sizeof(*header) + header->length;
        if (header->kind < TUNNEL_DATA)
            return 1;
        if (!take(tunnel, header, *payload))
            return -1;
    }
    buffer_drop_front(&tunnel->in, tunnel->taken);
    tunnel->taken = 0;
    return 0;
}

/* Returns false if the socket has failed. */
static bool read_socket(struct tunnel *tunnel, struct tunnel_stream *stream)
{
    struct tunnel_header header = {.kind = TUNNEL_DATA, .id = stream->id};
    char *room = buffer_reserve(&tunnel->out, sizeof(header) + CHUNK_BYTES);
    ssize_t got = read(stream->fd, room + sizeof(header), CHUNK_BYTES);
    if (got < 0)
        return errno == EAGAIN || errno == EINTR;
    header.kind = got ? TUNNEL_DATA : TUNNEL_END;
    header.length = (uint32_t)got;
    memcpy(room, &header, sizeof(header));
    buffer_commit(&tunnel->out, sizeof(header) + (size_t)got);
    stream->unacknowledged += (size_t)got;
    stream->sent_end = got == 0;
    return true;
}

bool tunnel_has_room(const struct tunnel *tunnel)
{
    return tunnel->out.length < WINDOW_BYTES;
}

void tunnel_pump(struct tunnel *tunnel)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    int count = epoll_wait(tunnel->events, events, EVENTS_AT_ONCE, 0);
    for (int i = 0; i < count; i++) {
        struct tunnel_stream *stream = find(tunnel, events[i].data.u32);
        if (stream && may_read(stream) && !read_socket(tunnel, stream))
            tunnel_reset(tunnel, stream->id);
        else if (stream)
            advance(tunnel, stream);
    }
}

bool tunnel_has_unread(const struct tunnel *tunnel)
{
    for (size_t i = 0; i < tunnel->count; i++)
        if (!tunnel->streams[i].sent_end && poll(&(struct pollfd){tunnel->streams[i].fd, POLLIN, 0}, 1, 0) > 0)
            return true;
    return false;
}

bool tunnel_has_unwritten(const struct tunnel *tunnel)
{
    for (size_t i = 0; i < tunnel->count; i++)
        if (tunnel->streams[i].pending.length)
            return true;
    return false;
}
