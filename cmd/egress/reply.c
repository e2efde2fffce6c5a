#include "cmd/egress/reply.h"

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
    return write_all(reply->fd, reply->head.data, reply->head.length) == 0;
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
        /* libcurl undoes both, or fails. The secret could not be found in a compressed body. */
        reply->recoded = true;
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
    return write_all(reply->fd, piece.data, piece.length) == 0;
}

/* As a line of JSON or a server-sent event does. The value is one line, and only its base64 and hex are sought across.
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

bool reply_take_body(struct reply *reply, const char *bytes, size_t length)
{
    mask_stream_add(&reply->masking, bytes, length, &reply->waiting);
    size_t unsent = reply->waiting.length + reply->masking.held.length;
    size_t kept = ends_a_record(reply, bytes, length) ? 0 : MIN(unsent, reply->masking.mask->span);
    bool sent = reply->started && send_waiting(reply, MIN(unsent - kept, reply->waiting.length));
    reply->last_piece_at = clock_now();
    return sent;
}

bool reply_note_silence(struct reply *reply)
{
    return clock_now() - reply->last_piece_at < PAUSE || send_waiting(reply, reply->waiting.length);
}

bool reply_finish(struct reply *reply)
{
    mask_stream_finish(&reply->masking, &reply->waiting);
    return send_waiting(reply, reply->waiting.length) && (!reply->chunked || write_all(reply->fd, "0\r\n\r\n", 5) == 0);
}

void reply_free(struct reply *reply)
{
    buffer_free(&reply->head);
    buffer_free(&reply->waiting);
    buffer_free(&reply->masking.held);
}
