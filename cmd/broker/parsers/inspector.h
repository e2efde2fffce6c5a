/*
 * One address often serves many names, so a connection that was allowed for one name must not be used for another. The
 * inspector reads what the client sends, and checks the name in every TLS hello and in the head of every HTTP request.
 * Other protocols carry no name, and pass unchanged and without delay. These are pure functions.
 */
#pragma once

#include "cmd/broker/parsers/tls_hello.h"
#include "runtime/base/http.h"

enum violation { VIOLATION_NONE, VIOLATION_OTHER_NAME, VIOLATION_MALFORMED };

/* To begin, zero the structure and set `host`, as HOST_TEXT gives it. If `host` is NULL, everything passes. */
struct inspector {
    const char *host;
    char other[HOST_BYTES_MAX]; /* the name that was asked for, after VIOLATION_OTHER_NAME */

    enum { AT_START, IN_FIRST_LINE, IN_HTTP_HEAD, IN_HTTP_BODY, IN_TLS, PASSING } state;
    struct buffer held;
    size_t passed;  /* how many of the held bytes have been forwarded */
    size_t scanned; /* how many of the held bytes have been examined */
    struct buffer handshake;
    unsigned messages; /* hellos or requests so far */
    struct http_body body;

    bool awaits_server;
    uint8_t server_start[TLS_SERVER_START_BYTES];
    size_t server_bytes;
};

/* Appends to `out` the bytes that may go to the server. After a violation, the connection must be reset. */
enum violation inspect_client(struct inspector *inspector, const char *bytes, size_t length, struct buffer *out);
/* Like inspect_client, for when the client has no more to send. */
enum violation inspect_end(struct inspector *inspector, struct buffer *out);
/* While `awaits_server` is set, the server's bytes must be passed to this function. */
void inspect_server(struct inspector *inspector, const char *bytes, size_t length);
/*
 * inspector_may_skip returns how many of the client's next bytes need no inspection. Call inspector_skipped with the
 * number that were then forwarded unseen.
 */
uint64_t inspector_may_skip(const struct inspector *inspector);
void inspector_skipped(struct inspector *inspector, uint64_t count);
void inspector_free(struct inspector *inspector);
