#include "runtime/base/http.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/base/text.h"

bool http_is_token(const char *text)
{
    const char *at = text;
    while (*at && (isalnum((unsigned char)*at) || strchr("!#$%&'*+-.^_`|~", *at)))
        at++;
    return at > text && !*at;
}

long http_head_length(const char *bytes, size_t length)
{
    for (size_t at = 0; at < MIN(length, HTTP_HEAD_MAX); at++) {
        if (bytes[at] != '\n')
            continue;
        if (at == 0 || bytes[at - 1] != '\r')
            return -1;
        if (at >= 2 && bytes[at - 2] == '\n')
            return (long)at + 1;
    }
    return length < HTTP_HEAD_MAX ? 0 : -1;
}

/* Returns NULL if the line has a control character other than a tab. */
static char *next_line(char **rest)
{
    char *line = *rest, *end = line;
    while (*end == '\t' || ((unsigned char)*end >= ' ' && *end != 0x7F))
        end++;
    if (end[0] != '\r' || end[1] != '\n')
        return NULL;
    *end = '\0';
    *rest = end + 2;
    return line;
}

static bool split_target(struct arena *arena, struct http_request *request)
{
    const char *target = request->path = request->target;
    if (strcmp(request->method, "CONNECT") == 0) {
        request->authority = target;
        return true;
    }
    if (strncasecmp(target, "http://", strlen("http://")) != 0)
        return target[0] == '/' || strcmp(target, "*") == 0;
    target += strlen("http://");
    size_t length = strcspn(target, "/?");
    request->authority = arena_copy(arena, target, length);
    request->path = arena_format(arena, "%s%s", target[length] == '/' ? "" : "/", target + length);
    return true;
}

static bool parse_request_line(struct arena *arena, char *line, struct http_request *request)
{
    if (!line || strchr(line, '\t'))
        return false;
    request->method = strsep(&line, " ");
    request->target = strsep(&line, " ");
    if (!line || !http_is_token(request->method))
        return false;
    request->is_1_0 = strcmp(line, "HTTP/1.0") == 0;
    return (request->is_1_0 || strcmp(line, "HTTP/1.1") == 0) && split_target(arena, request);
}

/* Returns 1 with a header, 0 at the empty line, or -1 if the line is malformed. */
static int next_header(char **rest, struct http_header *header)
{
    char *line = next_line(rest);
    if (!line || !*line)
        return line ? 0 : -1;
    header->name = strsep(&line, ":");
    if (!line || !http_is_token(header->name))
        return -1;
    line += strspn(line, " \t");
    for (size_t end = strlen(line); end > 0 && isblank((unsigned char)line[end - 1]); end--)
        line[end - 1] = '\0';
    header->value = line;
    return 1;
}

/* Sets up the body if the header says where it ends. Only one header of a message may do so. */
static bool note_framing(struct http_body *body, const struct http_header *header, bool is_1_0)
{
    bool chunked = strcasecmp(header->name, "Transfer-Encoding") == 0;
    if (!chunked && strcasecmp(header->name, "Content-Length") != 0)
        return true;
    if (body->framed)
        return false;
    if (chunked) {
        *body = HTTP_CHUNKED_BODY;
        return !is_1_0 && strcasecmp(header->value, "chunked") == 0;
    }
    size_t digits = strspn(header->value, "0123456789");
    uint64_t length = strtoull(header->value, NULL, 10);
    *body = (struct http_body){.state = length ? BODY_DATA : BODY_DONE, .framed = true, .left = length};
    return digits > 0 && digits <= 18 && !header->value[digits];
}

bool http_request_parse(struct arena *arena, const char *head, size_t length, struct http_request *request)
{
    char *rest = arena_copy(arena, head, length);
    struct http_header header;
    int found;
    *request = (struct http_request){0};
    if (!parse_request_line(arena, next_line(&rest), request))
        return false;
    while ((found = next_header(&rest, &header)) > 0) {
        bool is_host = strcasecmp(header.name, "Host") == 0;
        if ((is_host && request->host) || !note_framing(&request->body, &header, request->is_1_0))
            return false;
        if (is_host)
            request->host = header.value;
        *ARENA_PUSH(arena, request->headers, request->header_count) = header;
    }
    return found == 0;
}

int http_response_status(const char *head)
{
    if (!starts_with(head, "HTTP/1.1 ") && !starts_with(head, "HTTP/1.0 "))
        return 0;
    const char *code = head + strlen("HTTP/1.1 ");
    return strspn(code, "0123456789") == 3 ? (int)strtol(code, NULL, 10) : 0;
}

bool http_response_parse(const char *head, size_t length, struct http_response *response)
{
    CLEANUP(arena_free) struct arena arena = {0};
    char *rest = arena_copy(&arena, head, length);
    struct http_header header;
    int found;
    *response = (struct http_response){.status = http_response_status(rest), .is_1_0 = starts_with(rest, "HTTP/1.0")};
    if (!response->status || !next_line(&rest))
        return false;
    while ((found = next_header(&rest, &header)) > 0)
        if (!note_framing(&response->body, &header, response->is_1_0))
            return false;
    return found == 0;
}

struct http_header *http_response_headers(struct arena *arena, const char *head, size_t length, size_t *count)
{
    char *rest = arena_copy(arena, head, length);
    struct http_header header, *headers = NULL;
    *count = 0;
    next_line(&rest);
    while (next_header(&rest, &header) > 0)
        *ARENA_PUSH(arena, headers, *count) = header;
    return headers;
}

const char *http_header_value(const struct http_request *request, const char *name)
{
    for (size_t i = 0; i < request->header_count; i++)
        if (strcasecmp(request->headers[i].name, name) == 0)
            return request->headers[i].value;
    return "";
}

static bool take_framing(struct http_body *body, unsigned char byte)
{
    switch (body->state) {
    case BODY_SIZE:
        if (isxdigit(byte)) {
            body->left = body->left * 16 + (uint64_t)(isdigit(byte) ? byte - '0' : tolower(byte) - 'a' + 10);
            body->has_digit = true;
            return body->left < UINT32_MAX / 2;
        }
        body->state = byte == ';' ? BODY_EXTENSION : BODY_SIZE_LF;
        return body->has_digit && (byte == ';' || byte == '\r');
    case BODY_EXTENSION:
        body->state = byte == '\r' ? BODY_SIZE_LF : BODY_EXTENSION;
        return byte == '\r' || (byte >= ' ' && byte != '"');
    case BODY_SIZE_LF:
        body->last_chunk = body->left == 0;
        body->state = body->last_chunk ? BODY_END_CR : BODY_DATA;
        return byte == '\n';
    case BODY_END_CR:
        body->state = BODY_END_LF;
        return byte == '\r';
    default:
        body->state = body->last_chunk ? BODY_DONE : BODY_SIZE;
        body->has_digit = false;
        return byte == '\n';
    }
}

long http_body_take(struct http_body *body, const char *bytes, size_t length, struct buffer *data)
{
    size_t at = 0;
    while (at < length && body->state != BODY_DONE) {
        if (body->state != BODY_DATA) {
            if (!take_framing(body, (unsigned char)bytes[at++]))
                return -1;
            continue;
        }
        size_t taken = MIN(length - at, body->left);
        if (data)
            buffer_append(data, bytes + at, taken);
        at += taken;
        body->left -= taken;
        if (body->left == 0)
            body->state = body->chunked ? BODY_END_CR : BODY_DONE;
    }
    return (long)at;
}

void http_chunk_append(struct buffer *out, const char *bytes, size_t length)
{
    buffer_format(out, "%zx\r\n", length);
    buffer_append(out, bytes, length);
    buffer_add(out, "\r\n");
}
