#include "cmd/front/response.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/base/embed.h"
#include "runtime/base/files.h"

EMBED(openapi, "docs/openapi.json");

static const char *const content_types[CONTENT_COUNT] = {
    [CONTENT_JSON] = "application/json",
    [CONTENT_NDJSON] = "application/x-ndjson",
    [CONTENT_TEXT] = "text/plain; version=0.0.4; charset=utf-8",
    [CONTENT_BYTES] = "application/octet-stream",
};

static void set_whole(struct response *response, enum http_status status)
{
    response->first = (struct piece){status, CONTENT_JSON, true, response->pending.length};
    response->ended = true;
}

void response_locally(struct response *response, const struct error *err)
{
    CLEANUP(result_free) struct result result;
    result_begin(&result);
    result_fail(&result, err);
    result_append(&response->pending, &result);
    set_whole(response, http_status_of(&result));
}

void response_with_openapi(struct response *response)
{
    buffer_add(&response->pending, openapi);
    set_whole(response, HTTP_OK);
}

bool response_await(struct response *response)
{
    if (response->first.status)
        return true;
    int got = piece_receive(response->socket, &response->first, &response->pending, &response->file);
    if (got < 0 && errno == EAGAIN) {
        connection_wait(response->connection, response->socket, EPOLLIN);
        return false;
    }
    response->ended = response->first.last;
    if (got <= 0)
        response_locally(response, &(struct error){ERROR_SYSTEM, "the server lost this request; see its log"});
    return true;
}

void response_reset(struct response *response)
{
    response->first.status = 0;
}

static ssize_t read_body(void *context, uint64_t position, char *out, size_t size)
{
    (void)position;
    struct response *response = context;
    while (!response->connection->client_left) {
        size_t length = MIN(size, response->pending.length - response->taken);
        if (length) {
            memcpy(out, response->pending.data + response->taken, length);
            response->taken += length;
            return (ssize_t)length;
        }
        ssize_t got = response->file < 0 ? 0 : pread(response->file, out, size, response->file_offset);
        response->file_offset += MAX(got, 0);
        if (got != 0)
            return got > 0 ? got : MHD_CONTENT_READER_END_WITH_ERROR;
        if (response->ended)
            return MHD_CONTENT_READER_END_OF_STREAM;

        struct piece piece;
        buffer_truncate(&response->pending, response->taken = 0);
        close_fd(&response->file);
        got = piece_receive(response->socket, &piece, &response->pending, &response->file);
        if (got < 0 && errno == EAGAIN) {
            connection_wait(response->connection, response->socket, EPOLLIN);
            return 0;
        }
        if (got <= 0)
            break;
        response->ended = piece.last;
        response->file_offset = 0;
    }
    return MHD_CONTENT_READER_END_WITH_ERROR;
}

enum MHD_Result response_send(struct response *response)
{
    unsigned status = response->first.status;
    struct MHD_Response *http_response =
        response->ended && response->file < 0
            ? MHD_create_response_from_buffer(response->pending.length, response->pending.data, MHD_RESPMEM_PERSISTENT)
            : MHD_create_response_from_callback(response->first.length, PIECE_BYTES_MAX, read_body, response, NULL);
    if (!http_response)
        return MHD_NO;
    MHD_add_response_header(http_response, "Content-Type", content_types[response->first.content % CONTENT_COUNT]);
    MHD_add_response_header(http_response, "X-Content-Type-Options", "nosniff");
    if (status == HTTP_TOO_MANY_REQUESTS)
        MHD_add_response_header(http_response, "Retry-After", "1");
    if (status == HTTP_UNAUTHORIZED)
        MHD_add_response_header(http_response, "WWW-Authenticate", "Bearer");
    if (status == HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(http_response, "Allow", buffer_text(&response->allowed_methods));
    response->connection->deadline = 0;
    enum MHD_Result queued = MHD_queue_response(response->connection->http, status, http_response);
    MHD_destroy_response(http_response);
    return queued;
}

void response_free(struct response *response)
{
    close_fd(&response->socket);
    close_fd(&response->file);
    buffer_free(&response->pending);
    buffer_free(&response->allowed_methods);
}
