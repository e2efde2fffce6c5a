#include "cmd/broker/connection.h"

#include <linux/sockios.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cmd/broker/dial.h"
#include "cmd/broker/pump.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"

#define LINGER_TIME SECOND

enum { READ_BYTES = 64 << 10 };

long client_receive(struct client *client, int flags)
{
    ssize_t got = recv(client->fd, buffer_reserve(&client->unread, READ_BYTES), READ_BYTES, flags);
    buffer_commit(&client->unread, got > 0 ? (size_t)got : 0);
    return got;
}

int client_read_request(struct client *client, struct arena *arena, struct http_request *request)
{
    long length;
    while ((length = http_head_length(client->unread.data, client->unread.length)) == 0)
        if (client_receive(client, 0) <= 0)
            return 0;
    if (length < 0 || !http_request_parse(arena, client->unread.data, (size_t)length, request))
        return -1;
    buffer_drop_front(&client->unread, (size_t)length);
    return 1;
}

void client_refuse(struct client *client, enum connection_verdict verdict)
{
    const char *status = connection_verdict_is_denial(verdict) ? "403 Forbidden" : "502 Bad Gateway";
    if (verdict == CONNECTION_MALFORMED)
        status = "400 Bad Request";
    AUTO_FREE char *text =
        xformat("runtier: %s: %s\n", connection_verdict_name(verdict), connection_verdict_advice(verdict));
    dprintf(client->fd, "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s",
            status, strlen(text), text);
    /*
     * The rest of the request is drained, because closing with unread data would reset the connection and could lose
     * the answer.
     */
    *client->delivered = true;
    shutdown(client->fd, SHUT_WR);
    int64_t deadline = clock_now() + LINGER_TIME;
    while (clock_now() < deadline && poll(&(struct pollfd){client->fd, POLLIN, 0}, 1, clock_ms_until(deadline)) > 0 &&
           client_receive(client, 0) > 0)
        buffer_truncate(&client->unread, 0);
}

void client_await_sent(const struct client *client)
{
    int64_t deadline = clock_now() + LINGER_TIME;
    int unsent;
    *client->delivered = true;
    while (ioctl(client->fd, SIOCOUTQ, &unsent) == 0 && unsent > 0 && clock_now() < deadline &&
           poll(&(struct pollfd){client->fd, 0, 0}, 1, 1) == 0)
        continue;
}

bool connection_serve(struct client *client, const struct destination *target)
{
    enum connection_verdict verdict;
    AUTO_CLOSE int server = dial(client->broker, target, false, &verdict);
    return server >= 0 && pump(client, server, target, target->kind == DESTINATION_NAME);
}

/*
 * Puts the request back into `unread`, in the form that its server expects. It asks to close the connection afterwards,
 * since the next request may be for another server.
 */
static void rewrite_for_origin(struct client *client, const struct http_request *request)
{
    struct buffer head = {0};
    buffer_format(&head, "%s %s HTTP/1.%d\r\nConnection: close\r\n", request->method, request->path, !request->is_1_0);
    for (size_t i = 0; i < request->header_count; i++) {
        const struct http_header *header = &request->headers[i];
        if (strcasecmp(header->name, "Connection") != 0 && strncasecmp(header->name, "Proxy-", strlen("Proxy-")) != 0)
            buffer_format(&head, "%s: %s\r\n", header->name, header->value);
    }
    buffer_add(&head, "\r\n");
    buffer_append(&head, client->unread.data, client->unread.length);
    buffer_free(&client->unread);
    client->unread = head;
}

bool proxy_serve(struct client *client)
{
    static const char established[] = "HTTP/1.1 200 Connection established\r\n\r\n";
    CLEANUP(arena_free) struct arena arena = {0};
    struct http_request request;
    struct destination target;
    int found = client_read_request(client, &arena, &request);
    if (found <= 0 || !request.authority || !destination_of_authority(&arena, request.authority, 80, &target)) {
        if (found != 0)
            client_refuse(client, CONNECTION_MALFORMED);
        return true;
    }
    enum connection_verdict verdict = CONNECTION_NOT_LISTED;
    AUTO_CLOSE int server = -1;
    if (destination_is_within(&target, &client->broker->config.network))
        server = dial(client->broker, &target, false, &verdict);
    else
        broker_record(client->broker, &target, verdict);
    if (server < 0) {
        client_refuse(client, verdict);
        return true;
    }
    if (strcmp(request.method, "CONNECT") == 0)
        return write_all(client->fd, established, strlen(established)) == 0 &&
               pump(client, server, &target, target.kind == DESTINATION_NAME);
    rewrite_for_origin(client, &request);
    return pump(client, server, &target, true);
}
