#include "cmd/front/http_request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>

#include "cmd/front/response.h"
#include "cmd/front/routes.h"
#include "cmd/front/submit.h"
#include "runtime/base/files.h"

#define BEARER "Bearer "
/* Once its body has begun, a request can be answered only at its end, so this much of a refused one is still read. */
#define DISCARDED_BYTES_MAX (UINT64_C(8) << 30)

enum {
    /* A body above this is read only once the monitor knows the caller. */
    UNCHECKED_BODY_MAX = 64 * 1024,
    /* For all the requests that are arriving: in files, and in memory. */
    ARRIVING_BYTES_MAX = 3 * REQUEST_BYTES_MAX,
    ARRIVING_MEMORY_MAX = 64 << 20,
    SLOWEST_BYTES_PER_SECOND = 64 * 1024,
};

enum stage { STAGE_AWAITING_PROCEED, STAGE_READING, STAGE_AWAITING_RESPONSE };

struct http_request {
    enum stage stage;
    struct request_message message;
    struct response response;
    struct request_reader body;
    size_t body_bytes, body_memory;
    struct error fault;
    uint64_t discarded;
};

static size_t arriving_bytes, arriving_memory;

size_t http_request_unescape(void *unused, struct MHD_Connection *http, char *text)
{
    (void)unused, (void)http;
    size_t length = MHD_http_unescape(text);
    for (size_t i = 0; i < length; i++)
        if (!text[i])
            text[i] = '\xff';
    return length;
}

static const char *header(const struct http_request *request, const char *name)
{
    const char *value = MHD_lookup_connection_value(request->response.connection->http, MHD_HEADER_KIND, name);
    return value ? value : "";
}

static int too_large(struct error *err)
{
    return fail(err, ERROR_TOO_LARGE, "the request is more than the maximum of %d MiB; put large files into a session",
                REQUEST_BYTES_MAX >> 20);
}

static void drop_body(struct http_request *request)
{
    arriving_bytes -= request->body_bytes;
    arriving_memory -= request->body_memory;
    request->body_bytes = request->body_memory = 0;
    request_reader_free(&request->body);
}

static enum MHD_Result read_file_parameter(void *context, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind;
    struct http_request *request = context;
    struct request_message *message = &request->message;
    bool is_mode = strcmp(name, "mode") == 0;
    size_t size = is_mode ? sizeof(message->mode) : sizeof(message->mtime);
    if (!is_mode && strcmp(name, "mtime") != 0)
        error_set(&request->fault, ERROR_INVALID_REQUEST, "unknown parameter \"%.100s\"; choose from: mode, mtime",
                  name);
    else if (!value || !*value || strlen(value) >= size)
        error_set(&request->fault, ERROR_INVALID_REQUEST, "%s: give a number, as in ?mode=0755&mtime=1700000000", name);
    else
        snprintf(is_mode ? message->mode : message->mtime, size, "%s", value);
    return MHD_YES;
}

static void read_headers(struct http_request *request, const char *method, const char *url)
{
    struct request_message *message = &request->message;
    const char *authorization = header(request, "Authorization");
    /* Any other scheme counts as a wrong token, rather than as none. */
    if (*authorization)
        snprintf(message->token, sizeof(message->token), "%s",
                 strncasecmp(authorization, BEARER, strlen(BEARER)) == 0 ? authorization + strlen(BEARER) : "\n");
    message->streaming = strstr(header(request, "Accept"), "application/x-ndjson") != NULL;
    uint64_t declared = strtoull(header(request, "Content-Length"), NULL, 10);
    bool large = declared > UNCHECKED_BODY_MAX || *header(request, "Transfer-Encoding");

    request->stage = STAGE_READING;
    if (route_find(method, url, message, &request->response.allowed_methods, &request->fault) == 0 &&
        message->operation != API_PUT_FILE && declared > REQUEST_BYTES_MAX)
        (void)too_large(&request->fault);
    if (request->fault.code == ERROR_NONE && message->operation == API_PUT_FILE)
        MHD_get_connection_values(request->response.connection->http, MHD_GET_ARGUMENT_KIND, read_file_parameter,
                                  request);
    if (request->fault.code != ERROR_NONE && large) {
        request->response.socket = submit_refusal(message, &request->fault);
    } else if (request->fault.code == ERROR_NONE && message->operation == API_PUT_FILE) {
        message->number = declared;
        request->response.socket = submit_plain(message);
    } else if (large) {
        struct request_message check = *message;
        check.operation = API_CHECK_CALLER;
        request->response.socket = submit_plain(&check);
    } else {
        return;
    }
    request->stage = STAGE_AWAITING_PROCEED;
}

/* Returns how much was taken. */
static size_t pass_on_file(struct http_request *request, const char *data, size_t length, bool last)
{
    size_t taken = MIN(length, (size_t)PIECE_BYTES_MAX);
    if (piece_send(request->response.socket, (struct piece){.last = last}, data, taken, -1) == 0)
        return taken;
    if (errno == EAGAIN) {
        connection_wait(request->response.connection, request->response.socket, EPOLLOUT);
        return 0;
    }
    /* The worker has stopped listening, and its answer says why. */
    request->discarded += length;
    return length;
}

static int add_to_body(struct http_request *request, const char *data, size_t length, struct error *err)
{
    struct request_reader *body = &request->body;
    arriving_bytes += length;
    if ((request->body_bytes += length) > REQUEST_BYTES_MAX)
        return too_large(err);
    if ((arriving_bytes > ARRIVING_BYTES_MAX || arriving_memory > ARRIVING_MEMORY_MAX) &&
        request->body_bytes > UNCHECKED_BODY_MAX)
        return fail(err, ERROR_BUSY, "too many large requests are arriving at once; try again");
    if (request_reader_add(body, data, length, err) < 0)
        return -1;
    /* Many requests may be arriving, so each holds less than a spool would by itself. */
    if (body->contents.has_file && body->contents.tail.length > UNCHECKED_BODY_MAX &&
        spool_flush(&body->contents, err) < 0)
        return fail_as(err, ERROR_BUSY, "the request is large");
    arriving_memory += body->rest.length - request->body_memory;
    request->body_memory = body->rest.length;
    return 0;
}

static size_t keep_body(struct http_request *request, const char *data, size_t length)
{
    if (request->fault.code != ERROR_NONE || add_to_body(request, data, length, &request->fault) < 0) {
        drop_body(request);
        request->discarded += length;
    }
    return length;
}

static bool is_upload(const struct http_request *request)
{
    return request->message.operation == API_PUT_FILE && request->fault.code == ERROR_NONE;
}

static enum MHD_Result take_body(struct http_request *request, const char *data, size_t *length)
{
    struct connection *connection = request->response.connection;
    size_t taken = is_upload(request) ? pass_on_file(request, data, *length, false) : keep_body(request, data, *length);
    *length -= taken;
    /* Each byte extends the deadline, to at most HEADERS_PATIENCE from now. */
    int64_t latest = clock_now() + HEADERS_TIMEOUT, earned = (int64_t)taken * SECOND / SLOWEST_BYTES_PER_SECOND;
    if (connection->awaited < 0)
        connection->deadline = connection->deadline ? MIN(connection->deadline + earned, latest) : latest;
    return request->discarded > DISCARDED_BYTES_MAX ? MHD_NO : MHD_YES;
}

/* False if it has to be tried again. */
static bool finish_reading(struct http_request *request)
{
    struct response *response = &request->response;
    if (is_upload(request)) {
        pass_on_file(request, NULL, 0, true);
        return response->connection->awaited < 0;
    }
    close_fd(&response->socket);
    if (request->fault.code != ERROR_NONE)
        response->socket = submit_refusal(&request->message, &request->fault);
    else if (request->message.operation == API_OPENAPI)
        response_with_openapi(response);
    else if (operation_takes_json(request->message.operation))
        response->socket = submit_json(&request->message, &request->body);
    else
        response->socket = submit_plain(&request->message);
    drop_body(request);
    return true;
}

enum MHD_Result http_request_advance(void *unused, struct MHD_Connection *http, const char *url, const char *method,
                                     const char *version, const char *data, size_t *length, void **context)
{
    (void)unused, (void)version;
    struct http_request *request = *context;
    if (!request) {
        request = *context = xcalloc(1, sizeof(*request));
        request->response = (struct response){connection_of(http), .socket = -1, .file = -1};
        requests_in_progress++;
        read_headers(request, method, url);
        if (request->stage == STAGE_READING)
            return MHD_YES;
    }
    struct response *response = &request->response;
    if (response->connection->client_left)
        return MHD_NO;
    if (request->stage == STAGE_AWAITING_PROCEED) {
        if (!response_await(response))
            return MHD_YES;
        response->connection->lingers = response->first.status != HTTP_CONTINUE;
        if (response->connection->lingers)
            return response_send(response);
        if (response->file >= 0)
            request->body.contents = spool_on_file(take_fd(&response->file), 0);
        response_reset(response);
        response->connection->deadline = clock_now() + HEADERS_TIMEOUT;
        request->stage = STAGE_READING;
        return MHD_YES;
    }
    if (*length)
        return take_body(request, data, length);
    if (request->stage == STAGE_READING && !finish_reading(request))
        return MHD_YES;
    request->stage = STAGE_AWAITING_RESPONSE;
    return response_await(response) ? response_send(response) : MHD_YES;
}

void http_request_end(void *unused, struct MHD_Connection *http, void **context, enum MHD_RequestTerminationCode code)
{
    (void)unused, (void)http, (void)code;
    struct http_request *request = *context;
    if (!request)
        return;
    request->response.connection->deadline = clock_now() + IDLE_TIMEOUT;
    drop_body(request);
    response_free(&request->response);
    free(request);
    *context = NULL;
    requests_in_progress--;
}
