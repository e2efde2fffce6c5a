/*
 * One address often serves many names, so a connection that was allowed for a name has to keep to it. The inspector
 * reads what the client sends, and lets nothing through that asks for another: it checks every TLS hello, and the head
 * of every HTTP request. Other protocols name nobody, and pass as they are without being delayed. Pure functions.
 */
#pragma once

#include "cmd/broker/parsers/tls_hello.h"
#include "runtime/base/http.h"

enum finding { FINDING_NONE, FINDING_OTHER_NAME, FINDING_MALFORMED };

/* Zero it and set `host`, as HOST_TEXT gives it. With NULL everything passes. */
struct inspector {
    const char *host;
    char other[HOST_BYTES_MAX]; /* with FINDING_OTHER_NAME */

    enum { AT_START, IN_FIRST_LINE, IN_HTTP_HEAD, IN_HTTP_BODY, IN_TLS, PASSING } state;
    struct buffer held;
    size_t passed;  /* of the held bytes */
    size_t scanned; /* of the held records */
    struct buffer handshake;
    unsigned messages; /* hellos or requests so far */
    struct http_body body;

    bool awaits_server;
    uint8_t server_start[TLS_SERVER_START_BYTES];
    size_t server_bytes;
};

/* Appends to `out` what may go to the server. After a finding, the connection has to be reset. */
enum finding inspect_client(struct inspector *inspector, const char *bytes, size_t length, struct buffer *out);
/* The same, once the client has no more to send. */
enum finding inspect_end(struct inspector *inspector, struct buffer *out);
/* While `awaits_server` is set, it has to see what the server sends. */
void inspect_server(struct inspector *inspector, const char *bytes, size_t length);
/* How many of the client's next bytes need no look, and telling it that some have gone by. */
uint64_t inspector_may_skip(const struct inspector *inspector);
void inspector_skipped(struct inspector *inspector, uint64_t count);
void inspector_free(struct inspector *inspector);
