#include "cmd/init/network.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/wire/tunnel.h"

#define SETTLE_TIME (3 * SECOND)

enum { QUERY_BYTES_MAX = 1500, EVENTS_AT_ONCE = 16, BACKLOG = 512 };

static struct {
    int events, dns;
    int *listeners;
    size_t listener_count;
    uint32_t last_id;
    bool serving;
    struct tunnel tunnel;
} network = {.events = -1, .dns = -1};

static struct sockaddr_in endpoint(uint32_t address, uint16_t port)
{
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(address)};
}

static int watch(int fd)
{
    return epoll_ctl(network.events, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

static int open_socket(int type, uint32_t address, uint16_t port)
{
    struct sockaddr_in local = endpoint(address, port);
    AUTO_CLOSE int fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&local, sizeof(local)) < 0 ||
        (type == SOCK_STREAM && listen(fd, BACKLOG) < 0) || watch(fd) < 0)
        return -1;
    network.listeners = xrealloc(network.listeners, (network.listener_count + 1) * sizeof(int));
    return network.listeners[network.listener_count++] = take_fd(&fd);
}

static void begin(struct channel *channel, const struct frame *frame)
{
    if ((network.events = epoll_create1(EPOLL_CLOEXEC)) < 0 || tunnel_begin(&network.tunnel) < 0 ||
        watch(network.tunnel.events) < 0 ||
        (network.dns = open_socket(SOCK_DGRAM, INADDR_LOOPBACK, LOCAL_DNS_PORT)) < 0)
        channel_fail(channel, "the init cannot answer for DNS: %s", strerror(errno));
    for (size_t at = 0; at + sizeof(uint16_t) <= frame->length; at += sizeof(uint16_t)) {
        uint16_t port;
        memcpy(&port, frame->payload + at, sizeof(port));
        if (open_socket(SOCK_STREAM, INADDR_LOOPBACK, port) < 0)
            channel_fail(channel, "the init cannot listen on port %u: %s", port, strerror(errno));
    }
}

static void end(void)
{
    while (network.listener_count)
        close(network.listeners[--network.listener_count]);
    tunnel_reset_all(&network.tunnel);
    buffer_free(&network.tunnel.out);
}

static void flush(struct channel *channel)
{
    struct buffer *out = &network.tunnel.out;
    for (size_t at = 0; at < out->length; at += FRAME_CHUNK_BYTES)
        channel_send(channel, FRAME_TUNNEL, NULL, 0, out->data + at, MIN(out->length - at, FRAME_CHUNK_BYTES));
    buffer_truncate(out, 0);
}

static void take_messages(struct channel *channel)
{
    struct tunnel_header header;
    const char *payload;
    int found;
    while ((found = tunnel_next(&network.tunnel, &header, &payload)) > 0) {
        struct sockaddr_in peer = endpoint(header.address, header.port);
        /* This fails if it listens there already, or if the job has that port on every address. */
        if (header.kind == TUNNEL_LISTEN)
            open_socket(SOCK_STREAM, header.address, header.port);
        if (header.kind == TUNNEL_DATAGRAM)
            sendto(network.dns, payload, header.length, 0, (struct sockaddr *)&peer, sizeof(peer));
    }
    if (found < 0)
        channel_fail(channel, "the init got a malformed message from the broker");
}

bool network_take(struct channel *channel, const struct frame *frame)
{
    if (frame->kind == FRAME_NETWORK && network.events < 0)
        begin(channel, frame);
    if (frame->kind == FRAME_TUNNEL && frame->length == 0) {
        end();
    } else if (frame->kind == FRAME_TUNNEL) {
        buffer_append(&network.tunnel.in, frame->payload, frame->length);
        take_messages(channel);
        /* Between jobs the supervisor takes no such frame, so the answers wait for the next one. */
        if (network.serving)
            flush(channel);
    }
    return frame->kind == FRAME_NETWORK || frame->kind == FRAME_TUNNEL;
}

void network_resume(struct channel *channel)
{
    network.serving = true;
    flush(channel);
}

int network_events(void)
{
    return network.events;
}

static void forward_query(void)
{
    char query[QUERY_BYTES_MAX];
    struct sockaddr_in peer = {0};
    ssize_t got = recvfrom(network.dns, query, sizeof(query), 0, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)});
    if (got > 0)
        tunnel_send(&network.tunnel,
                    (struct tunnel_header){TUNNEL_DATAGRAM, ntohs(peer.sin_port), 0, ntohl(peer.sin_addr.s_addr),
                                           (uint32_t)got},
                    query);
}

static void forward_connection(int listener)
{
    struct sockaddr_in local = {0};
    AUTO_CLOSE int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 || getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof(local)}) < 0)
        return;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    tunnel_send(
        &network.tunnel,
        (struct tunnel_header){TUNNEL_OPEN, ntohs(local.sin_port), ++network.last_id, ntohl(local.sin_addr.s_addr)},
        NULL);
    tunnel_attach(&network.tunnel, network.last_id, take_fd(&fd));
}

void network_serve(struct channel *channel)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    int count = epoll_wait(network.events, events, EVENTS_AT_ONCE, 0);
    for (int i = 0; i < count; i++) {
        if (events[i].data.fd == network.tunnel.events)
            tunnel_pump(&network.tunnel);
        else if (events[i].data.fd == network.dns)
            forward_query();
        else
            forward_connection(events[i].data.fd);
    }
    flush(channel);
}

void network_settle(struct channel *channel)
{
    int64_t deadline = clock_now() + SETTLE_TIME;
    while (network.events >= 0 && clock_now() < deadline) {
        /* Any other frame was meant for the job. */
        for (struct frame frame; channel_take(channel, &frame);)
            network_take(channel, &frame);
        struct pollfd watched[] = {{network.events, POLLIN, 0}, {channel->input, POLLIN, 0}};
        if (poll(watched, 1, 0) == 0 && !tunnel_has_unread(&network.tunnel))
            break;
        poll(watched, COUNT_OF(watched), clock_ms_until(deadline));
        if (watched[0].revents)
            network_serve(channel);
        if (watched[1].revents)
            channel_fill(channel);
    }
    network.serving = false;
}
