#include "cmd/init/port.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "cmd/init/network.h"
#include "runtime/base/files.h"
#include "runtime/wire/streams.h"

/* Sockets' buffers count against the sandbox's memory, and would otherwise grow to several MiB each. */
enum { SOCKET_BUFFER_BYTES = 128 * 1024 };

/* A connection that is still being made. */
struct attempt {
    struct operation operation;
    uint32_t channel;
    uint16_t port;
    int family, fd;
};

/* Those that have been made. */
static struct {
    struct operation operation;
    struct streams streams;
} connected;

static void pump(struct operation *operation, const short ready[WATCHED_MAX])
{
    if (ready[0])
        streams_pump(&connected.streams);
    operation_watch(operation, 0, link_has_room(&init.link) ? connected.streams.events : -1, POLLIN);
}

static bool take_stream_frame(struct operation *operation, const struct frame *frame)
{
    (void)operation;
    /* What is unwritten is dropped, or a program that never reads would keep the channel open for ever. */
    if (frame->kind == FRAME_RESET)
        streams_reset(&connected.streams, frame->channel);
    else
        streams_take_frame(&connected.streams, frame);
    return true;
}

static int hand_over(struct attempt *attempt)
{
    if (!operation_is_running(&connected.operation)) {
        if (streams_begin(&connected.streams, &init.link) < 0)
            return errno;
        connected.operation = (struct operation){.advance = pump, .take_frame = take_stream_frame};
        operation_start(&connected.operation, &init.loop);
    }
    link_send(&init.link, (struct frame){FRAME_CONNECTED, attempt->channel});
    link_find(&init.link, attempt->channel)->owner = &connected.operation;
    streams_attach(&connected.streams, attempt->channel, take_fd(&attempt->fd));
    return 0;
}

/* These return an errno, which is EINPROGRESS if the socket must be waited for, or 0. */
static int dial(struct attempt *attempt, int family)
{
    struct sockaddr_in v4 = {
        .sin_family = AF_INET, .sin_port = htons(attempt->port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr_in6 v6 = {
        .sin6_family = AF_INET6, .sin6_port = htons(attempt->port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    close_fd(&attempt->fd);
    attempt->family = family;
    if ((attempt->fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) < 0)
        return errno;
    setsockopt(attempt->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(attempt->fd, SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BUFFER_BYTES}, sizeof(int));
    setsockopt(attempt->fd, SOL_SOCKET, SO_RCVBUF, &(int){SOCKET_BUFFER_BYTES}, sizeof(int));
    int outcome = family == AF_INET ? connect(attempt->fd, (struct sockaddr *)&v4, sizeof(v4))
                                    : connect(attempt->fd, (struct sockaddr *)&v6, sizeof(v6));
    return outcome < 0 && errno != EINPROGRESS ? errno : EINPROGRESS;
}

static int check_connection(const struct attempt *attempt)
{
    struct sockaddr_in6 local = {0}; /* the port has the same place in both families */
    int error = 0;
    if (getsockopt(attempt->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)}) < 0 ||
        (!error && getsockname(attempt->fd, (struct sockaddr *)&local, &(socklen_t){sizeof(local)}) < 0))
        return errno;
    if (error)
        return error;
    /* The init may have begun to listen while the connection was being made. */
    if (network_listens_on(attempt->port))
        return EACCES;
    /* Where nothing listens, a socket that happens to get the same port connects to itself. */
    return ntohs(local.sin6_port) == attempt->port ? ECONNREFUSED : 0;
}

static void finish(struct attempt *attempt, int error)
{
    if (error)
        link_close(&init.link, attempt->channel, error, NULL);
    close_fd(&attempt->fd);
    operation_finish(&attempt->operation);
    free(attempt);
}

static void go_on(struct attempt *attempt, int error)
{
    if (error == ECONNREFUSED && attempt->family == AF_INET)
        error = dial(attempt, AF_INET6);
    /* A sandbox may have no IPv6, and then the first answer stands. */
    if (error && error != EINPROGRESS && attempt->family == AF_INET6)
        error = ECONNREFUSED;
    if (error == EINPROGRESS)
        operation_watch(&attempt->operation, 0, attempt->fd, POLLOUT);
    else
        finish(attempt, error ? error : hand_over(attempt));
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    struct attempt *attempt = OWNER_OF(operation, struct attempt, operation);
    go_on(attempt, ready[0] ? check_connection(attempt) : EINPROGRESS);
}

static bool take_frame(struct operation *operation, const struct frame *frame)
{
    if (frame->kind == FRAME_RESET)
        finish(OWNER_OF(operation, struct attempt, operation), ECANCELED);
    return true;
}

void port_open(const struct frame *opening)
{
    struct attempt *attempt = xcalloc(1, sizeof(*attempt));
    *attempt = (struct attempt){
        .operation = {.advance = advance, .take_frame = take_frame},
        .channel = opening->channel,
        .port = (uint16_t)FRAME_HEAD(opening, struct wire_number).value,
        .fd = -1,
    };
    link_find(&init.link, attempt->channel)->owner = &attempt->operation;
    operation_start(&attempt->operation, &init.loop);
    go_on(attempt, network_listens_on(attempt->port) ? EACCES : dial(attempt, AF_INET));
}
