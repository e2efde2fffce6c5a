#include "cmd/broker/reply.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"

#define PAUSE (200 * MILLISECOND)

static bool is_header(const char *line, const char *name)
{
    return strncasecmp(line, name, strlen(name)) == 0 && line[strlen(name)] == ':';
}

static bool send_bytes(struct reply *reply, const char *bytes, size_t length)
{
    reply->client_gone |= write_all(reply->fd, bytes, length) < 0;
    return !reply->client_gone;
}

static bool send_head(struct reply *reply)
{
    bool has_body = strcmp(reply->request->method, "HEAD") != 0 && reply->status != 204 && reply->status != 304;
    mask_in_place(reply->masking.mask, reply->head.data, reply->head.length);
    if (reply->has_length && !reply->recoded) {
        buffer_format(&reply->head, "Content-Length: %" PRIu64 "\r\n", reply->length);
    } else if (has_body && !reply->request->is_1_0) {
        buffer_add(&reply->head, "Transfer-Encoding: chunked\r\n");
        reply->chunked = true;
    }
    buffer_add(&reply->head, reply->closes ? "Connection: close\r\n\r\n" : "\r\n");
    reply->started = true;
    return send_bytes(reply, reply->head.data, reply->head.length);
}

static bool take_decoded(void *context, const char *bytes, size_t length);

static bool add_decoder(struct reply *reply, enum coding coding)
{
    size_t count = reply->decoder_count;
    if (count == CODINGS_MAX)
        return false;
    reply->decoders[count] = count ? decoder_new(coding, decoder_take, reply->decoders[count - 1])
                                   : decoder_new(coding, take_decoded, reply);
    reply->decoder_count += reply->decoders[count] != NULL;
    reply->recoded = true;
    return reply->decoder_count > count;
}

/* Servers also put labels such as `UTF-8` or `aws-chunked` in Content-Encoding. Those are left for the client. */
static bool take_codings(struct reply *reply, char *list, bool is_transfer)
{
    AUTO_BUFFER struct buffer left = {0};
    reply->recoded |= is_transfer;
    for (const char *name; (name = strsep(&list, ", \t"));) {
        enum coding coding = coding_named(name);
        /* libcurl has already decoded the chunks. */
        if (!*name || coding == CODING_IDENTITY || (is_transfer && strcasecmp(name, "chunked") == 0))
            continue;
        if (coding == CODING_UNKNOWN && !is_transfer)
            buffer_format(&left, "%s%s", left.length ? ", " : "", name);
        else if (coding == CODING_UNKNOWN || !add_decoder(reply, coding))
            return false;
    }
    if (left.length)
        buffer_format(&reply->head, "Content-Encoding: %s\r\n", left.data);
    return true;
}

bool reply_take_line(struct reply *reply, const char *line, size_t length)
{
    AUTO_FREE char *text = xformat("%.*s", (int)length, line);
    text[strcspn(text, "\r\n")] = '\0';
    if (reply->started)
        return true; /* a trailer */
    if (reply->head.length == 0) {
        const char *status = text + strcspn(text, " ");
        reply->status = strtol(status, NULL, 10);
        buffer_format(&reply->head, "HTTP/1.1%s\r\n", status);
    } else if (!*text && reply->status < 200) {
        buffer_truncate(&reply->head, 0);
    } else if (!*text) {
        return send_head(reply);
    } else if (is_header(text, "Content-Length")) {
        reply->has_length = true;
        reply->length = strtoull(strchr(text, ':') + 1, NULL, 10);
    } else if (is_header(text, "Content-Encoding") || is_header(text, "Transfer-Encoding")) {
        if (reply->status >= 200 && !take_codings(reply, strchr(text, ':') + 1, is_header(text, "Transfer-Encoding")))
            return false;
    } else if (!is_header(text, "Connection") && !is_header(text, "Keep-Alive") && !is_header(text, "Trailer")) {
        buffer_format(&reply->head, "%s\r\n", text);
    }
    return reply->head.length < HTTP_HEAD_MAX;
}

static bool send_waiting(struct reply *reply, size_t length)
{
    if (length == 0)
        return true;
    AUTO_BUFFER struct buffer piece = {0};
    if (reply->chunked)
        buffer_format(&piece, "%zx\r\n", length);
    buffer_append(&piece, reply->waiting.data, length);
    buffer_add(&piece, reply->chunked ? "\r\n" : "");
    buffer_drop_front(&reply->waiting, length);
    return send_bytes(reply, piece.data, piece.length);
}

/*
 * Returns whether the bytes end a record, as a line of JSON or a server-sent event does. No occurrence of the secret
 * can continue past that: the value is a single line, and only its base64 and hex are matched across lines.
 */
static bool ends_a_record(struct reply *reply, const char *bytes, size_t length)
{
    size_t end = length;
    while (end && isspace((unsigned char)bytes[end - 1]))
        end--;
    if (end)
        reply->after_punctuation = strchr("}])>\"'.,;!?", bytes[end - 1]) != NULL;
    return length && bytes[length - 1] == '\n' && reply->after_punctuation;
}

static bool take_decoded(void *context, const char *bytes, size_t length)
{
    struct reply *reply = context;
    mask_stream_add(&reply->masking, bytes, length, &reply->waiting);
    size_t unsent = reply->waiting.length + reply->masking.held.length;
    size_t kept = ends_a_record(reply, bytes, length) ? 0 : MIN(unsent, reply->masking.mask->span);
    bool sent = reply->started && send_waiting(reply, MIN(unsent - kept, reply->waiting.length));
    reply->last_piece_at = clock_now();
    return sent;
}

bool reply_take_body(struct reply *reply, const char *bytes, size_t length)
{
    if (reply->decoder_count)
        return decoder_take(reply->decoders[reply->decoder_count - 1], bytes, length);
    return take_decoded(reply, bytes, length);
}

bool reply_flush_if_paused(struct reply *reply)
{
    return clock_now() - reply->last_piece_at < PAUSE || send_waiting(reply, reply->waiting.length);
}

bool reply_finish(struct reply *reply)
{
    for (size_t i = 0; i < reply->decoder_count; i++)
        if (!decoder_is_complete(reply->decoders[i]))
            return false;
    mask_stream_finish(&reply->masking, &reply->waiting);
    return send_waiting(reply, reply->waiting.length) && (!reply->chunked || send_bytes(reply, "0\r\n\r\n", 5));
}

void reply_free(struct reply *reply)
{
    while (reply->decoder_count)
        decoder_free(reply->decoders[--reply->decoder_count]);
    buffer_free(&reply->head);
    buffer_free(&reply->waiting);
    buffer_free(&reply->masking.held);
}
