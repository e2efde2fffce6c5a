/* What a job sends to its broker. Nothing here opens a socket. */
#include <string.h>
#include <sys/param.h>

#include "cmd/broker/parsers/address.h"
#include "cmd/broker/parsers/inspector.h"
#include "runtime/policy/route_rules.h"
#include "test/fuzz/targets.h"

void fuzz_dns(const char *bytes, size_t length)
{
    AUTO_BUFFER struct buffer reply = {0};
    struct destination destination;
    struct dns_query query;
    if (packet_destination((const uint8_t *)bytes, length, &destination))
        CHECK(!address_is_public(&destination) || HOST_TEXT(&destination)[0]);
    if (!dns_query_parse(bytes, length, &query))
        return;
    CHECK(query.length <= length && (!query.name[0] || is_host_name(query.name)));
    dns_append_reply(&reply, bytes, &query, DNS_OK, 1);
    CHECK(reply.length == query.length + 16 && memcmp(reply.data, bytes, 2) == 0);
}

/*
 * The bytes let through must be a prefix of those sent, and all of them unless there is a violation or an unfinished
 * TLS message.
 */
static enum violation inspect(struct bytes client, struct bytes server, size_t step)
{
    CLEANUP(inspector_free) struct inspector inspector = {.host = "a.test"};
    AUTO_BUFFER struct buffer out = {0};
    enum violation violation = VIOLATION_NONE;
    for (size_t at = 0, piece; at < client.length && !violation; at += piece) {
        piece = MIN(step, client.length - at);
        if (piece <= inspector_may_skip(&inspector)) {
            inspector_skipped(&inspector, piece);
            buffer_append(&out, client.data + at, piece);
        } else {
            violation = inspect_client(&inspector, client.data + at, piece, &out);
        }
        if (inspector.awaits_server && server.length)
            inspect_server(&inspector, server.data, server.length);
    }
    violation = violation ? violation : inspect_end(&inspector, &out);
    CHECK(out.length <= client.length && memcmp(buffer_text(&out), client.data, out.length) == 0);
    CHECK(violation || out.length == client.length || inspector.state == IN_TLS);
    return violation;
}

/* A job must gain nothing from the way in which it splits its bytes. */
static void inspect_whole_and_in_pieces(struct bytes client)
{
    bool passes = inspect(client, (struct bytes){0}, SIZE_MAX) == VIOLATION_NONE;
    CHECK((inspect(client, (struct bytes){0}, 1) == VIOLATION_NONE) == passes);
    CHECK((inspect(client, (struct bytes){0}, 7) == VIOLATION_NONE) == passes);
}

void fuzz_proxy(const char *bytes, size_t length)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer body = {0};
    const struct route route = {.paths = names_of(KEYS("/v1"))};
    struct http_request request;
    struct destination destination;
    inspect_whole_and_in_pieces((struct bytes){bytes, length});

    long head = http_head_length(bytes, length);
    struct http_response response;
    if (head > 0 && http_response_parse(bytes, (size_t)head, &response))
        CHECK(response.status > 0 && response.status < 1000);
    if (head <= 0 || !http_request_parse(&arena, bytes, (size_t)head, &request))
        return;
    CHECK(http_is_token(request.method) && !strpbrk(request.target, " \r\n"));
    for (size_t i = 0; i < request.header_count; i++)
        CHECK(route_drops_header(request.headers[i].name) ||
              (http_is_token(request.headers[i].name) && !strpbrk(request.headers[i].value, "\r\n")));
    if (request.authority && destination_of_authority(&arena, request.authority, 80, &destination))
        CHECK(destination.port && destination.kind != DESTINATION_WILDCARD);
    if (route_allows_path(&route, request.target))
        CHECK(!memmem(request.target, strcspn(request.target, "?"), "/../", 4));
    long taken = http_body_take(&request.body, bytes + head, length - (size_t)head, &body);
    CHECK(taken < 0 || (body.length <= (size_t)taken && (size_t)(head + taken) <= length));
}

void fuzz_tls(const char *bytes, size_t length)
{
    enum { HEADERS = TLS_RECORD_HEADER_BYTES + 4 };
    char name[HOST_BYTES_MAX];
    if (length >= HEADERS && tls_hello_name((const uint8_t *)bytes + HEADERS, length - HEADERS, name))
        CHECK(strnlen(name, sizeof(name)) < sizeof(name));
    inspect_whole_and_in_pieces((struct bytes){bytes, length});
    /* Again, with the last bytes as the server's answer. */
    size_t client = length - MIN(length, TLS_SERVER_START_BYTES);
    inspect((struct bytes){bytes, client}, (struct bytes){bytes + client, length - client}, 16);
}
