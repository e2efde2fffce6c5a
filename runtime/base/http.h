/*
 * The one reader of HTTP/1, for where neither libcurl nor libmicrohttpd owns the connection. It is strict, because the
 * broker has to know where each request ends and whom it is for: whatever two servers might read in two ways is
 * malformed. Pure functions.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/buffer.h"

enum { HTTP_HEAD_MAX = 64 << 10 };

struct http_header {
    const char *name, *value;
};

struct http_body {
    enum { BODY_DONE, BODY_DATA, BODY_SIZE, BODY_EXTENSION, BODY_SIZE_LF, BODY_END_CR, BODY_END_LF } state;
    bool framed; /* a header gave its length, or said that it is chunked */
    bool chunked, last_chunk, has_digit;
    uint64_t left; /* of the data, or of this chunk's */
};

#define HTTP_CHUNKED_BODY ((struct http_body){.state = BODY_SIZE, .framed = true, .chunked = true})

struct http_request {
    const char *method, *target;
    const char *authority, *path; /* the target's parts; the first is NULL if it names no server */
    const char *host;             /* NULL without that header */
    bool is_1_0;
    struct http_header *headers;
    size_t header_count;
    struct http_body body;
};

struct http_response {
    int status;
    bool is_1_0;
    struct http_body body; /* empty unless it is framed */
};

/* Whether it can be the name of a method or a header. */
bool http_is_token(const char *text);

/* The length of the head with its empty line, 0 if it is unfinished, -1 if it is too long or has a bare LF. */
long http_head_length(const char *bytes, size_t length);
bool http_request_parse(struct arena *arena, const char *head, size_t length, struct http_request *request);
/* The value of the first header of that name, or "". */
const char *http_header_value(const struct http_request *request, const char *name);

/* The code in the status line at the start of the text, or 0 if there is no such line. */
int http_response_status(const char *head);
bool http_response_parse(const char *head, size_t length, struct http_response *response);
/* The headers of a head that http_response_parse has accepted. */
struct http_header *http_response_headers(struct arena *arena, const char *head, size_t length, size_t *count);

/*
 * Takes bytes up to the body's end, and appends its contents to `data` unless that is NULL. Returns how many it took,
 * or -1 if the chunks are malformed or have trailers.
 */
long http_body_take(struct http_body *body, const char *bytes, size_t length, struct buffer *data);
/* Appends one chunk. With no bytes it is the last, and ends the body. */
void http_chunk_append(struct buffer *out, const char *bytes, size_t length);
