#include "cmd/broker/parsers/inspector.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* This is longer than any request line that a server accepts. */
    FIRST_LINE_MAX = 2 << 20,
    HELD_RECORDS_MAX = 128 << 10,
    HANDSHAKE_HEADER_BYTES = 4,
};

/*
 * Each step examines the held bytes. It returns a violation, VIOLATION_NONE to wait for more bytes, or AGAIN to run the
 * next step.
 */
enum { AGAIN = -1 };

static void pass(struct inspector *inspector, size_t end, struct buffer *out)
{
    if (end > inspector->passed)
        buffer_append(out, inspector->held.data + inspector->passed, end - inspector->passed);
    inspector->passed = MAX(inspector->passed, end);
}

static int pass_and_drop(struct inspector *inspector, size_t end, struct buffer *out)
{
    pass(inspector, end, out);
    buffer_drop_front(&inspector->held, end);
    inspector->passed -= end;
    inspector->scanned = 0;
    return AGAIN;
}

static enum violation check_name(struct inspector *inspector, const char *authority)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct destination named;
    if (!destination_of_authority(&arena, authority, 1, &named))
        return VIOLATION_MALFORMED;
    snprintf(inspector->other, sizeof(inspector->other), "%s", HOST_TEXT(&named));
    return strcmp(inspector->other, inspector->host) == 0 ? VIOLATION_NONE : VIOLATION_OTHER_NAME;
}

static int step_start(struct inspector *inspector, struct buffer *out)
{
    /*
     * A PostgreSQL client asks for TLS with eight bytes that begin like this, or for GSSAPI with a different last byte.
     * A TLS hello may follow.
     */
    static const char postgres[] = {0, 0, 0, 8, 4, (char)0xD2, 0x16};
    const struct buffer *held = &inspector->held;
    if (memcmp(held->data, postgres, MIN(held->length, sizeof(postgres))) == 0) {
        if (held->length > sizeof(postgres))
            return pass_and_drop(inspector, sizeof(postgres) + 1, out);
        pass(inspector, held->length, out);
        return VIOLATION_NONE;
    }
    int is_tls = tls_is_start((const uint8_t *)held->data, held->length);
    if (is_tls < 0) {
        pass(inspector, held->length, out);
        return VIOLATION_NONE;
    }
    if (is_tls)
        inspector->state = IN_TLS;
    else
        inspector->state = held->data[0] ? IN_FIRST_LINE : PASSING;
    return AGAIN;
}

/* This accepts everything that the most lenient server treats as white space. */
static bool is_space(char byte)
{
    return (unsigned char)byte <= ' ' || byte == '\x85' || byte == '\xA0';
}

static size_t skip(const char *line, size_t at, size_t length, bool spaces)
{
    while (at < length && is_space(line[at]) == spaces)
        at++;
    return at;
}

/* Matches a line with an HTTP version, or the bare GET of HTTP/0.9, after which some servers still read headers. */
static bool might_be_request(const char *line, size_t length)
{
    for (size_t at = 1; at < length; at++)
        if (is_space(line[at - 1]) && length - at >= 5 && strncasecmp(line + at, "HTTP/", 5) == 0)
            return true;
    size_t method = skip(line, 0, length, true), end = skip(line, method, length, false);
    size_t target = skip(line, end, length, true);
    return end - method == 3 && strncasecmp(line + method, "GET", 3) == 0 && target < length &&
           (line[target] == '/' || memmem(line + target, length - target, "://", 3));
}

/* No server acts on a request before its first line ends, so only the line's end has to be held back. */
static int step_first_line(struct inspector *inspector, struct buffer *out)
{
    const struct buffer *held = &inspector->held;
    const char *end = memchr(held->data + inspector->scanned, '\n', held->length - inspector->scanned);
    size_t length = end ? (size_t)(end - held->data) : held->length;
    if (!end && length < FIRST_LINE_MAX) {
        pass(inspector, inspector->scanned = length, out);
        return VIOLATION_NONE;
    }
    if (skip(held->data, 0, length, true) == length)
        return pass_and_drop(inspector, length + (end != NULL), out);
    inspector->state = might_be_request(held->data, length) ? IN_HTTP_HEAD : PASSING;
    return AGAIN;
}

static int step_head(struct inspector *inspector, struct buffer *out)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct buffer *held = &inspector->held;
    struct http_request request;
    if (held->length >= 2 && memcmp(held->data, "\r\n", 2) == 0)
        return pass_and_drop(inspector, 2, out);
    long length = http_head_length(held->data, held->length);
    if (length == 0)
        return VIOLATION_NONE;
    if (length < 0 || !http_request_parse(&arena, held->data, (size_t)length, &request) ||
        (!request.host && !request.is_1_0))
        return VIOLATION_MALFORMED;
    enum violation violation = request.authority ? check_name(inspector, request.authority) : VIOLATION_NONE;
    if (violation || (request.host && (violation = check_name(inspector, request.host))))
        return (int)violation;

    /* An upgrade is honoured only for the first request, since only then is it certain which reply belongs to it. */
    if (inspector->messages++ == 0)
        inspector->awaits_server = strcasecmp(http_header_value(&request, "Upgrade"), "websocket") == 0;
    else
        inspector->awaits_server = false;
    inspector->body = request.body;
    inspector->state = IN_HTTP_BODY;
    return pass_and_drop(inspector, (size_t)length, out);
}

static int step_body(struct inspector *inspector, struct buffer *out)
{
    long taken = http_body_take(&inspector->body, inspector->held.data, inspector->held.length, NULL);
    if (taken < 0)
        return VIOLATION_MALFORMED;
    if (inspector->body.state == BODY_DONE)
        inspector->state = IN_HTTP_HEAD;
    return pass_and_drop(inspector, (size_t)taken, out);
}

/* The records up to `scanned` hold the start of one handshake message. */
static int take_handshake(struct inspector *inspector, struct buffer *out)
{
    const uint8_t *message = (const uint8_t *)inspector->handshake.data;
    size_t length = inspector->handshake.length;
    char name[HOST_BYTES_MAX];
    if (message[0] != TLS_CLIENT_HELLO) {
        /* The handshake has moved on, so the server did not ask for a second hello. */
        inspector->state = PASSING;
        return inspector->messages ? AGAIN : VIOLATION_MALFORMED;
    }
    size_t whole = length < HANDSHAKE_HEADER_BYTES
                       ? SIZE_MAX
                       : HANDSHAKE_HEADER_BYTES + (size_t)(message[1] << 16 | message[2] << 8 | message[3]);
    if (length < whole)
        return AGAIN;
    if (length > whole || !tls_hello_name(message + HANDSHAKE_HEADER_BYTES, whole - HANDSHAKE_HEADER_BYTES, name) ||
        strchr(name, ':'))
        return VIOLATION_MALFORMED;
    enum violation violation = name[0] ? check_name(inspector, name) : VIOLATION_NONE;
    if (violation)
        return (int)violation;
    /* A server may ask for the hello again only once. */
    inspector->awaits_server = ++inspector->messages == 1;
    inspector->state = inspector->messages == 1 ? IN_TLS : PASSING;
    buffer_free(&inspector->handshake);
    return pass_and_drop(inspector, inspector->scanned, out);
}

static int step_record(struct inspector *inspector, struct buffer *out)
{
    const uint8_t *record = (const uint8_t *)inspector->held.data + inspector->scanned;
    size_t available = inspector->held.length - inspector->scanned;
    size_t length = available < TLS_RECORD_HEADER_BYTES ? 0 : (size_t)(record[3] << 8 | record[4]);
    if (inspector->scanned > HELD_RECORDS_MAX)
        return VIOLATION_MALFORMED;
    if (available < TLS_RECORD_HEADER_BYTES + length)
        return VIOLATION_NONE;
    inspector->scanned += TLS_RECORD_HEADER_BYTES + length;
    if (record[0] != TLS_HANDSHAKE)
        return inspector->messages == 0 || inspector->handshake.length
                   ? VIOLATION_MALFORMED
                   : pass_and_drop(inspector, inspector->scanned, out);
    buffer_append(&inspector->handshake, record + TLS_RECORD_HEADER_BYTES, length);
    return length ? take_handshake(inspector, out) : VIOLATION_MALFORMED;
}

static int step_passing(struct inspector *inspector, struct buffer *out)
{
    return pass_and_drop(inspector, inspector->held.length, out);
}

enum violation inspect_client(struct inspector *inspector, const char *bytes, size_t length, struct buffer *out)
{
    static int (*const steps[])(struct inspector *, struct buffer *) = {
        [AT_START] = step_start,    [IN_FIRST_LINE] = step_first_line,
        [IN_HTTP_HEAD] = step_head, [IN_HTTP_BODY] = step_body,
        [IN_TLS] = step_record,     [PASSING] = step_passing,
    };
    int outcome = AGAIN;
    buffer_append(&inspector->held, bytes, length);
    while (outcome == AGAIN && inspector->held.length)
        outcome = steps[inspector->host ? inspector->state : PASSING](inspector, out);
    return outcome == AGAIN ? VIOLATION_NONE : (enum violation)outcome;
}

enum violation inspect_end(struct inspector *inspector, struct buffer *out)
{
    const struct buffer *held = &inspector->held;
    /* Some servers treat the end of the stream as the end of a line or of a head. */
    if ((inspector->state == IN_FIRST_LINE && might_be_request(held->data, held->length)) ||
        (inspector->state == IN_HTTP_HEAD && held->length))
        return VIOLATION_MALFORMED;
    return inspect_client(inspector, NULL, 0, out);
}

void inspect_server(struct inspector *inspector, const char *bytes, size_t length)
{
    static const char switching[] = "HTTP/1.1 101";
    size_t wanted = inspector->state == IN_TLS ? TLS_SERVER_START_BYTES : strlen(switching);
    if (!inspector->awaits_server || inspector->server_bytes >= wanted)
        return;
    size_t taken = MIN(length, wanted - inspector->server_bytes);
    memcpy(inspector->server_start + inspector->server_bytes, bytes, taken);
    if ((inspector->server_bytes += taken) < wanted)
        return;
    inspector->awaits_server = false;
    if (inspector->state == IN_TLS ? tls_server_accepted(inspector->server_start)
                                   : memcmp(inspector->server_start, switching, wanted) == 0)
        inspector->state = PASSING;
}

uint64_t inspector_may_skip(const struct inspector *inspector)
{
    if (inspector->held.length)
        return 0;
    if (!inspector->host || inspector->state == PASSING)
        return UINT64_MAX;
    /* The last byte is never skipped, so that only step_body detects the body's end. */
    return inspector->state == IN_HTTP_BODY && inspector->body.state == BODY_DATA ? inspector->body.left - 1 : 0;
}

void inspector_skipped(struct inspector *inspector, uint64_t count)
{
    if (inspector->state == IN_HTTP_BODY)
        inspector->body.left -= count;
}

void inspector_free(struct inspector *inspector)
{
    buffer_free(&inspector->held);
    buffer_free(&inspector->handshake);
}
