/*
 * Connections that are carried over a link. Each end holds a socket for every such channel, and this copies between the
 * socket and the channel, with half-closes and resets. The init and the broker are the two ends of the job's egress.
 */
#pragma once

#include "runtime/wire/link.h"

struct streams {
    struct link *link;
    int events; /* readable when streams_pump has work */
    struct stream *items;
    size_t count;
};

/* Sets errno. */
int streams_begin(struct streams *streams, struct link *link);
void streams_free(struct streams *streams);
/* Takes over a non-blocking socket, for a channel that is open. */
void streams_attach(struct streams *streams, uint32_t channel, int fd);
/* Ignores a frame that is for none of its channels. */
void streams_take_frame(struct streams *streams, const struct frame *frame);
void streams_pump(struct streams *streams);
void streams_reset(struct streams *streams, uint32_t channel);
void streams_reset_all(struct streams *streams);

/* Whether bytes are still on their way from a socket into its channel, or from a channel into its socket. */
bool streams_have_unread(const struct streams *streams);
bool streams_have_unwritten(const struct streams *streams);

/* Makes the socket's close a reset, so that its peer cannot take a failure for the end of the data. */
void reset_on_close(int fd);
