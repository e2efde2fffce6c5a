#include "cmd/front/answer.h"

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

static void set_whole(struct answer *answer, enum http_status status)
{
    answer->first = (struct piece){status, CONTENT_JSON, true, answer->pending.length};
    answer->ended = true;
}

void answer_locally(struct answer *answer, const struct error *err)
{
    CLEANUP(result_free) struct result result;
    result_begin(&result);
    result_fail(&result, err);
    result_append(&answer->pending, &result);
    set_whole(answer, http_status_of(&result));
}

void answer_with_openapi(struct answer *answer)
{
    buffer_add(&answer->pending, openapi);
    set_whole(answer, HTTP_OK);
}

bool answer_await(struct answer *answer)
{
    if (answer->first.status)
        return true;
    int got = piece_receive(answer->socket, &answer->first, &answer->pending, &answer->file);
    if (got < 0 && errno == EAGAIN) {
        link_wait(answer->link, answer->socket, EPOLLIN);
        return false;
    }
    answer->ended = answer->first.last;
    if (got <= 0)
        answer_locally(answer, &(struct error){ERROR_SYSTEM, "the server lost this request; see its log"});
    return true;
}

void answer_reset(struct answer *answer)
{
    answer->first.status = 0;
}

static ssize_t read_body(void *context, uint64_t position, char *out, size_t size)
{
    (void)position;
    struct answer *answer = context;
    while (!answer->link->client_left) {
        size_t length = MIN(size, answer->pending.length - answer->taken);
        if (length) {
            memcpy(out, answer->pending.data + answer->taken, length);
            answer->taken += length;
            return (ssize_t)length;
        }
        ssize_t got = answer->file < 0 ? 0 : pread(answer->file, out, size, answer->file_offset);
        answer->file_offset += MAX(got, 0);
        if (got != 0)
            return got > 0 ? got : MHD_CONTENT_READER_END_WITH_ERROR;
        if (answer->ended)
            return MHD_CONTENT_READER_END_OF_STREAM;

        struct piece piece;
        buffer_truncate(&answer->pending, answer->taken = 0);
        close_fd(&answer->file);
        got = piece_receive(answer->socket, &piece, &answer->pending, &answer->file);
        if (got < 0 && errno == EAGAIN) {
            link_wait(answer->link, answer->socket, EPOLLIN);
            return 0;
        }
        if (got <= 0)
            break;
        answer->ended = piece.last;
        answer->file_offset = 0;
    }
    return MHD_CONTENT_READER_END_WITH_ERROR;
}

enum MHD_Result answer_send(struct answer *answer)
{
    unsigned status = answer->first.status;
    struct MHD_Response *response =
        answer->ended && answer->file < 0
            ? MHD_create_response_from_buffer(answer->pending.length, answer->pending.data, MHD_RESPMEM_PERSISTENT)
            : MHD_create_response_from_callback(answer->first.length, PIECE_BYTES_MAX, read_body, answer, NULL);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, "Content-Type", content_types[answer->first.content % CONTENT_COUNT]);
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    if (status == HTTP_TOO_MANY_REQUESTS)
        MHD_add_response_header(response, "Retry-After", "1");
    if (status == HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
    if (status == HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, "Allow", buffer_text(&answer->allowed_methods));
    answer->link->deadline = 0;
    enum MHD_Result queued = MHD_queue_response(answer->link->connection, status, response);
    MHD_destroy_response(response);
    return queued;
}

void answer_free(struct answer *answer)
{
    close_fd(&answer->socket);
    close_fd(&answer->file);
    buffer_free(&answer->pending);
    buffer_free(&answer->allowed_methods);
}
