/* Where a request to a server came from, and the ids by which its client's own systems know it. */
#pragma once

#include "runtime/base/json.h"

/* Plain data. Each text is empty if it is unknown. */
struct request_origin {
    char peer[64]; /* the TCP client's address and port */
    char traceparent[64], request_id[130];
};

/* Ends each text, and empties any that is too long or malformed, since a client or a front chose them. */
void origin_clean(struct request_origin *origin);
/* Writes a member for each text that is known. */
void origin_write(struct json *json, const struct request_origin *origin);
