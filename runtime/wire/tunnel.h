/*
 * Many connections over one stream of bytes, between the init and the broker. Each end holds a socket for every
 * connection, and the tunnel copies between the two. The supervisor passes the bytes on without reading them.
 *
 * Each connection has a window in each direction, so one that is not read holds up no other, and either end can always
 * take what it is sent.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/buffer.h"

/* On the sandbox's 127.0.0.1. The last two lie above the range that Linux gives to outgoing connections. */
enum { LOCAL_DNS_PORT = 53, LOCAL_PROXY_PORT = 61080, LOCAL_FIRST_ROUTE_PORT = 61100 };

enum tunnel_kind {
    TUNNEL_OPEN = 1, /* to the broker: a connection `id` came to `address` and `port` */
    TUNNEL_LISTEN,   /* to the init: take connections at `address` and `port` */
    TUNNEL_DATAGRAM, /* a DNS message from or for `address` and `port` */
    TUNNEL_DATA,
    TUNNEL_ACK, /* `address` is the number of bytes */
    TUNNEL_END,
    TUNNEL_RESET,
};

struct tunnel_header {
    uint16_t kind, port;
    uint32_t id, address; /* IPv4, in the host's byte order */
    uint32_t length;
};

struct tunnel {
    int events; /* readable when tunnel_pump has work */
    struct buffer in, out;
    size_t taken;
    struct tunnel_stream *streams;
    size_t count;
};

int tunnel_begin(struct tunnel *tunnel);
void tunnel_send(struct tunnel *tunnel, struct tunnel_header header, const void *payload);
/*
 * Works through `in`. Returns 1 with a message that is the caller's to handle, whose payload is valid until the next
 * call; 0 when more bytes are needed; -1 if the other end broke the protocol.
 */
int tunnel_next(struct tunnel *tunnel, struct tunnel_header *header, const char **payload);
/* Takes over a non-blocking socket. */
void tunnel_attach(struct tunnel *tunnel, uint32_t id, int fd);
void tunnel_reset(struct tunnel *tunnel, uint32_t id);
void tunnel_reset_all(struct tunnel *tunnel);
/* Whether `out` has room for what tunnel_pump would add. */
bool tunnel_has_room(const struct tunnel *tunnel);
void tunnel_pump(struct tunnel *tunnel);
/* Whether bytes are still on their way from a socket into the tunnel, or from the tunnel into a socket. */
bool tunnel_has_unread(const struct tunnel *tunnel);
bool tunnel_has_unwritten(const struct tunnel *tunnel);

/* Makes the socket's close a reset, so that its peer cannot take a failure for the end of the data. */
void reset_on_close(int fd);
