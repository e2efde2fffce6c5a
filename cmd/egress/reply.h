/* Passing a route's reply on to the client as it arrives, with the secret masked in its head and its body. */
#pragma once

#include "runtime/egress/http.h"
#include "runtime/secrets/mask.h"

/* Zero it, and set the first four. */
struct reply {
    int fd;
    const struct http_request *request;
    struct mask_stream masking;
    bool closes; /* the connection ends with this reply */

    struct buffer head;
    long status;
    uint64_t length;
    bool has_length, recoded, started, chunked;
};

/* Each returns false if the client cannot be written to. */
bool reply_take_line(struct reply *reply, const char *line, size_t length);
bool reply_take_body(struct reply *reply, const char *bytes, size_t length);
bool reply_finish(struct reply *reply);
void reply_free(struct reply *reply);
