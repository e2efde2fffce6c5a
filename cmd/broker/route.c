#include "cmd/broker/route.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "cmd/broker/connection.h"
#include "cmd/broker/dial.h"
#include "cmd/broker/reply.h"
#include "runtime/base/files.h"
#include "runtime/policy/route_rules.h"

enum { HANDSHAKE_SECONDS = 60, TICK_MS = 250 };

/* One request and its reply. */
struct route_request {
    struct client *client;
    const struct broker_route *route;
    struct http_request request;
    struct reply reply;
    enum connection_verdict verdict;
    bool was_sent, paused, client_gone;
};

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *unused)
{
    (void)purpose;
    (void)unused;
    struct route_request *current = context;
    return dial(current->client->broker, &current->route->route.url.server, true, &current->verdict);
}

static int already_connected(void *context, curl_socket_t fd, curlsocktype purpose)
{
    (void)context;
    (void)fd;
    (void)purpose;
    return CURL_SOCKOPT_ALREADY_CONNECTED;
}

/*
 * If a reused connection dies before any reply, libcurl sends the request again on a new one. The server may have acted
 * on the first, so only a request that changes nothing may be repeated.
 */
static int before_sending(void *context, char *peer, char *local, int peer_port, int local_port)
{
    (void)peer;
    (void)local;
    (void)peer_port;
    (void)local_port;
    struct route_request *current = context;
    struct names safe_methods = names_of(KEYS("GET", "HEAD", "OPTIONS"));
    if (current->was_sent && !names_contain(&safe_methods, current->request.method))
        return CURL_PREREQFUNC_ABORT;
    current->was_sent = true;
    return CURL_PREREQFUNC_OK;
}

static size_t read_request_body(char *out, size_t size, size_t count, void *context)
{
    struct route_request *current = context;
    struct buffer *unread = &current->client->unread;
    AUTO_BUFFER struct buffer data = {0};
    while (data.length == 0 && current->request.body.state != BODY_DONE) {
        long got = unread->length ? 1 : client_receive(current->client, MSG_DONTWAIT);
        current->paused = got < 0 && errno == EAGAIN;
        if (current->paused)
            return CURL_READFUNC_PAUSE;
        long taken =
            got > 0 ? http_body_take(&current->request.body, unread->data, MIN(unread->length, size * count), &data)
                    : -1;
        if (taken < 0) {
            current->verdict = CONNECTION_MALFORMED;
            current->client_gone = got <= 0;
            return CURL_READFUNC_ABORT;
        }
        buffer_drop_front(unread, (size_t)taken);
    }
    memcpy(out, buffer_text(&data), data.length);
    return data.length;
}

static size_t take_line(char *line, size_t size, size_t count, void *context)
{
    struct route_request *current = context;
    *current->client->delivered = true;
    /* If the server replies before the whole body is sent, the rest is never read, so the connection must close. */
    if (!current->reply.started)
        current->reply.closes |= current->request.body.state != BODY_DONE;
    return reply_take_line(&current->reply, line, size * count) ? size * count : 0;
}

static size_t take_body(char *bytes, size_t size, size_t count, void *context)
{
    struct route_request *current = context;
    return reply_take_body(&current->reply, bytes, size * count) ? size * count : 0;
}

/* To a server that turns headers into variables, `_` and `-` are the same. */
static bool is_same_header(const char *left, const char *right)
{
    for (; *left && *right; left++, right++)
        if (tolower((unsigned char)*left) != tolower((unsigned char)*right) &&
            !(strchr("-_", *left) && strchr("-_", *right)))
            return false;
    return !*left && !*right;
}

static struct curl_slist *list_headers(struct arena *arena, const struct route_request *current)
{
    const struct route *route = &current->route->route;
    const struct http_request *request = &current->request;
    struct curl_slist *list =
        curl_slist_append(NULL, arena_format(arena, "%s: %s%s", route->header, route->prefix, current->route->value));
    /* A header with nothing after its colon keeps libcurl from adding its own. */
    list = curl_slist_append(list, "Expect:");
    list = curl_slist_append(list, "Accept:");
    list = curl_slist_append(list, "Accept-Encoding: identity");
    for (size_t i = 0; i < request->header_count; i++) {
        const struct http_header *header = &request->headers[i];
        if (route_drops_header(header->name) || is_same_header(header->name, route->header))
            continue;
        /* A name and a semicolon is how libcurl is told to send an empty value. */
        list = curl_slist_append(list, *header->value ? arena_format(arena, "%s: %s", header->name, header->value)
                                                      : arena_format(arena, "%s;", header->name));
    }
    return list;
}

/* libcurl resolves nothing and chooses no address: it is handed a socket that dial has checked and connected. */
static bool set_connection(CURL *curl, struct route_request *current, struct curl_slist *no_lookup)
{
    const struct bytes *authorities = &current->route->authorities;
    struct curl_blob blob = {(void *)authorities->data, authorities->length, CURL_BLOB_NOCOPY};
    if (authorities->data &&
        (curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob) || curl_easy_setopt(curl, CURLOPT_CAINFO, NULL) ||
         curl_easy_setopt(curl, CURLOPT_CAPATH, NULL)))
        return false;
    return !(curl_easy_setopt(curl, CURLOPT_URL, current->route->route.url.text) ||
             curl_easy_setopt(curl, CURLOPT_CONNECT_TO, no_lookup) || curl_easy_setopt(curl, CURLOPT_PROXY, "") ||
             curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket) ||
             curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, current) ||
             curl_easy_setopt(curl, CURLOPT_SOCKOPTFUNCTION, already_connected) ||
             curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)HANDSHAKE_SECONDS) ||
             curl_easy_setopt(curl, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2) ||
             curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1));
}

static bool set_request(CURL *curl, struct arena *arena, struct route_request *current, struct curl_slist *headers)
{
    const struct http_request *request = &current->request;
    const char *target = arena_format(arena, "%s%s", current->route->route.url.path, request->path);
    return !(
        curl_easy_setopt(curl, CURLOPT_UPLOAD, (long)request->body.framed) ||
        curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE,
                         request->body.chunked ? (curl_off_t)-1 : (curl_off_t)request->body.left) ||
        curl_easy_setopt(curl, CURLOPT_NOBODY, (long)(strcmp(request->method, "HEAD") == 0)) ||
        curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method) ||
        curl_easy_setopt(curl, CURLOPT_REQUEST_TARGET, target) || curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers) ||
        curl_easy_setopt(curl, CURLOPT_HTTP_CONTENT_DECODING, 0L) ||
        curl_easy_setopt(curl, CURLOPT_PREREQFUNCTION, before_sending) ||
        curl_easy_setopt(curl, CURLOPT_PREREQDATA, current) ||
        curl_easy_setopt(curl, CURLOPT_READFUNCTION, read_request_body) ||
        curl_easy_setopt(curl, CURLOPT_READDATA, current) ||
        curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_line) ||
        curl_easy_setopt(curl, CURLOPT_HEADERDATA, current) ||
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body) || curl_easy_setopt(curl, CURLOPT_WRITEDATA, current));
}

static CURLcode transfer(CURLM *transfers, CURL *curl, struct route_request *current)
{
    int fd = current->client->fd, running = 1;
    if (curl_multi_add_handle(transfers, curl))
        return CURLE_FAILED_INIT;
    while (!current->client_gone && curl_multi_perform(transfers, &running) == CURLM_OK && running) {
        if ((current->client_gone = !reply_flush_if_paused(&current->reply)))
            break;
        struct curl_waitfd more = {fd, CURL_WAIT_POLLIN, 0};
        curl_multi_poll(transfers, &more, current->paused, TICK_MS, NULL);
        if (current->paused) {
            current->paused = false;
            curl_easy_pause(curl, CURLPAUSE_CONT);
        } else if (current->request.body.state == BODY_DONE) {
            current->client_gone = poll(&(struct pollfd){fd, 0, 0}, 1, 0) > 0;
        }
    }
    const CURLMsg *done = curl_multi_info_read(transfers, &running);
    CURLcode outcome = done ? done->data.result : CURLE_ABORTED_BY_CALLBACK;
    curl_multi_remove_handle(transfers, curl);
    return outcome;
}

static CURLcode forward(CURLM *transfers, struct arena *arena, struct route_request *current)
{
    static const char continue_reply[] = "HTTP/1.1 100 Continue\r\n\r\n";
    if (strcasecmp(http_header_value(&current->request, "Expect"), "100-continue") == 0)
        write_all(current->client->fd, continue_reply, strlen(continue_reply));
    CURL *curl = curl_easy_init();
    struct curl_slist *headers = list_headers(arena, current), *no_lookup = curl_slist_append(NULL, "::127.0.0.1:");
    CURLcode outcome = curl && headers && no_lookup && set_connection(curl, current, no_lookup) &&
                               set_request(curl, arena, current, headers)
                           ? transfer(transfers, curl, current)
                           : CURLE_FAILED_INIT;
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    curl_slist_free_all(no_lookup);
    return outcome;
}

static enum connection_verdict check_request(const struct route_request *current)
{
    const struct route *route = &current->route->route;
    if (!route_allows_method(route, current->request.method))
        return CONNECTION_METHOD;
    return route_allows_path(route, current->request.path) ? CONNECTION_ALLOWED : CONNECTION_PATH;
}

static bool is_tls_failure(CURLcode code)
{
    return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CONNECT_ERROR ||
           code == CURLE_SSL_CACERT_BADFILE;
}

/* This is done before the request is sent, so that it is in the log even if the broker is then killed. */
static void record_request(struct arena *arena, const struct route_request *current)
{
    const struct broker *broker = current->client->broker;
    const struct url *url = &current->route->route.url;
    const char *path = arena_format(arena, "%s%s", url->path, current->request.path);
    broker_lock(broker, 0, true);
    connection_log_add_request(broker->connection_log, &url->server, current->request.method, path, current->verdict);
    broker_lock(broker, 0, false);
}

enum next { NEXT_REQUEST, NEXT_CLOSE, NEXT_RESET };

static enum next serve_request(CURLM *transfers, struct route_request *current, const struct mask *mask)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct client *client = current->client;
    const struct destination *server = &current->route->route.url.server;
    const struct http_request *request = &current->request;
    int found = client_read_request(client, &arena, &current->request);
    if (found == 0)
        return NEXT_CLOSE;
    *client->delivered = false;
    current->verdict = found < 0 ? CONNECTION_MALFORMED : check_request(current);
    if (found > 0)
        record_request(&arena, current);
    if (current->verdict == CONNECTION_ALLOWED) {
        bool closes = request->is_1_0 || strcasestr(http_header_value(request, "Connection"), "close");
        current->reply = (struct reply){.fd = client->fd, .request = request, .masking = {mask}, .closes = closes};
        CURLcode outcome = forward(transfers, &arena, current);
        bool whole = outcome == CURLE_OK && current->reply.started && reply_finish(&current->reply);
        reply_free(&current->reply);
        if (current->client_gone || current->reply.client_gone)
            return NEXT_RESET;
        if (!whole && current->verdict == CONNECTION_ALLOWED)
            current->verdict = is_tls_failure(outcome) ? CONNECTION_TLS_FAILED : CONNECTION_UNREACHABLE;
    }
    /* This is recorded for every request, since its connection may have been made by an earlier job. */
    broker_record(client->broker, server, current->verdict);
    if (current->verdict == CONNECTION_ALLOWED)
        return current->reply.closes ? NEXT_CLOSE : NEXT_REQUEST;
    if (current->reply.started)
        return NEXT_RESET;
    client_refuse(client, current->verdict);
    return NEXT_CLOSE;
}

/* While the process waits here, another process can take over the connection without the client noticing. */
static void await_request(struct client *client)
{
    if (client->unread.length)
        return;
    *client->is_idle = true;
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){client->fd, POLLIN, 0}, 1, -1));
    *client->is_idle = false;
}

bool route_serve(struct client *client, const struct broker_route *route)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct mask mask = {0};
    mask_add(&arena, &mask, route->value);
    CURLM *transfers = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? curl_multi_init() : NULL;
    enum next next = transfers ? NEXT_REQUEST : NEXT_RESET;
    while (next == NEXT_REQUEST) {
        await_request(client);
        next = serve_request(transfers, &(struct route_request){client, route}, &mask);
    }
    curl_multi_cleanup(transfers);
    return next == NEXT_CLOSE;
}
