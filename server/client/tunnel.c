#include "server/client/tunnel.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/protocol/request_message.h"

enum { PIECE_BYTES = 64 * 1024, HTTP_SWITCHING_PROTOCOLS = 101 };

struct tunnel {
    int local;
    struct http_reply reply; /* its body is what the port has sent */
    struct buffer to_server;
    bool local_has_ended, local_knows_of_end, server_has_closed;
};

static bool must_wait(void)
{
    return errno == EAGAIN || errno == EINTR;
}

static bool send_some(int fd, struct buffer *pending)
{
    ssize_t sent = pending->length ? send(fd, pending->data, pending->length, MSG_NOSIGNAL | MSG_DONTWAIT) : 0;
    buffer_drop_front(pending, sent < 0 ? 0 : (size_t)sent);
    return sent >= 0 || must_wait();
}

/* These two return false if the connection has broken. */
static bool copy_to_server(struct tunnel *tunnel)
{
    static char piece[PIECE_BYTES];
    if (tunnel->to_server.length == 0 && !tunnel->local_has_ended) {
        ssize_t got = read(tunnel->local, piece, sizeof(piece));
        if (got < 0)
            return must_wait();
        http_chunk_append(&tunnel->to_server, piece, (size_t)got);
        tunnel->local_has_ended = got == 0;
    }
    /* If the server has stopped reading, what it sent before is still to be passed on. */
    if (!send_some(tunnel->reply.fd, &tunnel->to_server))
        buffer_truncate(&tunnel->to_server, 0);
    return true;
}

static bool copy_to_local(struct tunnel *tunnel)
{
    struct http_reply *reply = &tunnel->reply;
    if (reply->body.length == 0) {
        tunnel->server_has_closed = !http_read_ahead(reply);
        if (http_body_take(&reply->framing, reply->raw.data, reply->raw.length, &reply->body) !=
            (long)reply->raw.length)
            return false;
        buffer_truncate(&reply->raw, 0);
    }
    if (!send_some(tunnel->local, &reply->body))
        return false;
    if (reply->body.length == 0 && reply->framing.state == BODY_DONE && !tunnel->local_knows_of_end) {
        shutdown(tunnel->local, SHUT_WR);
        tunnel->local_knows_of_end = true;
    }
    return true;
}

/* The server closes last, once the port has all that was sent to it. */
static bool copy_both_ways(struct tunnel *tunnel)
{
    const struct buffer *to_local = &tunnel->reply.body, *to_server = &tunnel->to_server;
    bool has_hung_up = false;
    while (copy_to_server(tunnel) && copy_to_local(tunnel)) {
        if (tunnel->server_has_closed && to_local->length == 0)
            return tunnel->local_knows_of_end;
        short on_local =
            (short)((to_server->length || tunnel->local_has_ended ? 0 : POLLIN) | (to_local->length ? POLLOUT : 0));
        short on_server = (short)((to_local->length ? 0 : POLLIN) | (to_server->length ? POLLOUT : 0));
        bool watches_local = on_local || !has_hung_up;
        struct pollfd watched[] = {{.fd = watches_local ? tunnel->local : -1, .events = on_local},
                                   {.fd = on_server ? tunnel->reply.fd : -1, .events = on_server}};
        poll(watched, COUNT_OF(watched), -1);
        if (!on_local && (watched[0].revents & POLLERR))
            return false;
        /* That is reported for ever, but is no failure: what the program sent before is still to be passed on. */
        has_hung_up |= (watched[0].revents & POLLHUP) != 0;
    }
    return false;
}

int tunnel_carry(const char *server, const char *session, unsigned port, int local, struct error *err)
{
    AUTO_BUFFER struct buffer url = {0};
    struct tunnel tunnel = {.local = local};
    buffer_add(&url, "/v1/sessions/");
    url_append(&url, session, false);
    buffer_format(&url, "/ports/%u", port);
    const struct client_request request = {
        .server = server, .method = "GET", .path = url.data, .upgrade = TCP_TUNNEL_PROTOCOL, .cancel = -1};
    int outcome = http_begin(&tunnel.reply, &request, err);
    if (outcome == 0 && tunnel.reply.status != HTTP_SWITCHING_PROTOCOLS)
        outcome = http_read_refusal(&tunnel.reply, -1, err);
    tunnel.reply.framing = HTTP_CHUNKED_BODY;
    if (outcome == 0 && !copy_both_ways(&tunnel))
        outcome = fail(err, ERROR_CANCELLED, "the connection was reset");
    http_close(&tunnel.reply);
    buffer_free(&tunnel.to_server);
    return outcome;
}
