#include "runtime/audit/origin.h"

#include <string.h>

#include "runtime/base/digest.h"

enum { TRACEPARENT_LENGTH = 55 };

/* One that fills its place may have been cut short, and part of an id would mislead. */
static void clean_text(char *text, size_t size)
{
    size_t length = 0;
    while (length < size && text[length] >= ' ' && text[length] <= '~')
        length++;
    if (length >= size - 1 || text[length])
        length = 0;
    memset(text + length, 0, size - length);
}

/* W3C Trace Context: a version, a trace, a parent and flags, in lower-case hex. A later version may add more. */
static bool is_traceparent(const char *text)
{
    return strlen(text) >= TRACEPARENT_LENGTH && is_hex(text, 2) && text[2] == '-' && is_hex(text + 3, 32) &&
           text[35] == '-' && is_hex(text + 36, 16) && text[52] == '-' && is_hex(text + 53, 2) &&
           (!text[TRACEPARENT_LENGTH] || text[TRACEPARENT_LENGTH] == '-');
}

void origin_clean(struct request_origin *origin)
{
    clean_text(origin->peer, sizeof(origin->peer));
    clean_text(origin->request_id, sizeof(origin->request_id));
    origin->traceparent[sizeof(origin->traceparent) - 1] = '\0';
    origin->traceparent[is_traceparent(origin->traceparent) ? TRACEPARENT_LENGTH : 0] = '\0';
}

void origin_write(struct json *json, const struct request_origin *origin)
{
    if (origin->peer[0])
        json_string(json, "peer", origin->peer);
    if (origin->traceparent[0])
        json_string(json, "traceparent", origin->traceparent);
    if (origin->request_id[0])
        json_string(json, "request_id", origin->request_id);
}
