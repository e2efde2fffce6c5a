/* Writing a reply to a front. */
#pragma once

#include "runtime/result/result.h"
#include "server/protocol/protocol.h"

enum http_status http_status_of(const struct result *result);
/* As one line. */
void result_append(struct buffer *out, const struct result *result);

/* One piece, without waiting. `file` may be -1. Sets errno. */
int piece_send(int socket, struct piece piece, const void *bytes, size_t length, int file);
/* Appends the piece's bytes to `bytes`. `file` may be NULL. Returns 0 at the socket's end, and sets errno with -1. */
int piece_receive(int socket, struct piece *piece, struct buffer *bytes, int *file);

/* A whole reply of any size, without waiting. If the front has gone, nobody is left to tell. */
void reply_whole(int socket, enum http_status status, enum content content, const struct buffer *body);
/* A result with nothing but the error. Returns the HTTP status. */
enum http_status reply_error(int socket, const struct error *err);
/* The first line of a stream of events. */
void append_started_event(struct buffer *out, const char *id);
