/* Sending a long reply to a front, which may be slow to take it, or may have gone. */
#pragma once

#include "runtime/sandbox/supervisor.h"
#include "server/protocol/reply.h"

struct sender {
    int socket;
    int control;       /* the worker's; once the monitor has ended it, the client has a few more seconds */
    struct piece next; /* has a status until the first piece is out */
    struct buffer pending;
    size_t sent;
    int64_t last_moment; /* 0 until then */
    bool is_lost;
};

/* Sends what the socket will take now. */
void sender_push(struct sender *sender, bool last);
/* Sends all of it, unless the front stalls or `cancel_fd` becomes readable. */
void sender_flush(struct sender *sender, bool last, int cancel_fd);

/* Turns a job's output into events as it arrives. */
struct event_stream {
    struct sender sender;
    const struct result *result;
    size_t offsets[2]; /* into the result's streams */
    bool has_begun;
};

struct output_watcher event_stream_watcher(struct event_stream *events);
/* Adds the output that is left to what is pending, so there must be little. */
void event_stream_add_rest(struct event_stream *events);
/* Sends the output that is left, waiting for the front if need be. */
void event_stream_finish(struct event_stream *events);
