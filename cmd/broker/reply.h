/*
 * Forwards a route's reply to the client as it arrives, with the secret masked in its head and its body.
 *
 * A job can often make the server echo a guess at the end of a chunk. If only the bytes that might begin the secret
 * were held back, the size of that chunk would show how much of the guess was right. So a fixed number of bytes is held
 * back, whatever they are, until the reply ends, the server pauses, or a line ends where no secret could continue.
 */
#pragma once

#include "cmd/broker/decoder.h"
#include "runtime/base/http.h"
#include "runtime/secrets/mask.h"

enum { CODINGS_MAX = 5 };

/* To begin, zero the structure and set the first four members. */
struct reply {
    int fd;
    const struct http_request *request;
    struct mask_stream masking;
    bool closes; /* the connection ends with this reply */

    struct buffer head, waiting; /* `waiting` is masked, but not yet sent */
    int64_t last_piece_at;
    bool after_punctuation; /* the last non-blank byte cannot be part of a secret's base64 or hex */
    long status;
    uint64_t length;
    bool has_length, recoded, started, chunked;
    bool client_gone;
    struct decoder *decoders[CODINGS_MAX]; /* the body goes into the last, and each feeds the one before it */
    size_t decoder_count;
};

/* Each returns false if the reply cannot be decoded, or the client cannot be written to, which sets `client_gone`. */
bool reply_take_line(struct reply *reply, const char *line, size_t length);
bool reply_take_body(struct reply *reply, const char *bytes, size_t length);
/* Call this when the server has nothing more to send for now. */
bool reply_flush_if_paused(struct reply *reply);
bool reply_finish(struct reply *reply);
void reply_free(struct reply *reply);
