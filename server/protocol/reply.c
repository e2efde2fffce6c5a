#include "server/protocol/reply.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "runtime/base/files.h"
#include "runtime/base/sockets.h"

enum http_status http_status_of(const struct result *result)
{
    switch (result->error.code) {
    case ERROR_TOO_LARGE:
        return HTTP_TOO_LARGE;
    case ERROR_NOT_FOUND:
        return HTTP_NOT_FOUND;
    case ERROR_WRONG_METHOD:
        return HTTP_METHOD_NOT_ALLOWED;
    case ERROR_CONFLICT:
        return HTTP_CONFLICT;
    case ERROR_UNKNOWN_CALLER:
        return HTTP_UNAUTHORIZED;
    case ERROR_BUSY:
        return HTTP_TOO_MANY_REQUESTS;
    case ERROR_SESSION_ENDED:
        return HTTP_GONE;
    case ERROR_TIER_UNAVAILABLE:
    case ERROR_SERVER_UNAVAILABLE:
        return HTTP_UNAVAILABLE;
    default:
        return result->status == STATUS_INVALID  ? HTTP_BAD_REQUEST
               : result->status == STATUS_DENIED ? HTTP_FORBIDDEN
               : result->status == STATUS_ERROR  ? HTTP_INTERNAL_ERROR
                                                 : HTTP_OK;
    }
}

void result_append(struct buffer *out, const struct result *result)
{
    struct json json = json_to_buffer(out, JSON_COMPACT);
    result_write(&json, result);
    json_finish(&json);
    buffer_add(out, "\n");
}

int piece_send(int socket, struct piece piece, const void *bytes, size_t length, int file)
{
    AUTO_BUFFER struct buffer packet = {0};
    buffer_append(&packet, &piece, sizeof(piece));
    buffer_append(&packet, bytes, length);
    return send_with_fds(socket, packet.data, packet.length, &file, file >= 0) < 0 ? -1 : 0;
}

int piece_receive(int socket, struct piece *piece, struct buffer *bytes, int *file)
{
    static char packet[sizeof(*piece) + PIECE_BYTES_MAX];
    ssize_t got = receive_with_fds(socket, packet, sizeof(packet), file, file != NULL);
    /* A peer that closes with pieces unread is reported once, ahead of what it had sent. */
    if (got < 0 && errno == ECONNRESET)
        got = receive_with_fds(socket, packet, sizeof(packet), file, file != NULL);
    if (got < (ssize_t)sizeof(*piece))
        return got < 0 ? -1 : 0;
    memcpy(piece, packet, sizeof(*piece));
    buffer_append(bytes, packet + sizeof(*piece), (size_t)got - sizeof(*piece));
    return 1;
}

void reply_whole(int socket, enum http_status status, enum content content, const struct buffer *body)
{
    struct piece piece = {status, content, true, body->length};
    if (body->length <= PIECE_BYTES_MAX) {
        piece_send(socket, piece, body->data, body->length, -1);
        return;
    }
    AUTO_CLOSE int file = memfd_create("reply", MFD_CLOEXEC);
    if (file >= 0 && write_all(file, body->data, body->length) == 0)
        piece_send(socket, piece, NULL, 0, file);
}

enum http_status reply_error(int socket, const struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    CLEANUP(result_free) struct result result;
    result_begin(&result);
    result_fail(&result, err);
    result.in_session = result.state_lost = err->code == ERROR_SESSION_ENDED;
    result_append(&body, &result);
    reply_whole(socket, http_status_of(&result), CONTENT_JSON, &body);
    return http_status_of(&result);
}

void append_started_event(struct buffer *out, const char *id)
{
    buffer_format(out, "{\"event\":\"started\",\"id\":\"%s\"}\n", id);
}
