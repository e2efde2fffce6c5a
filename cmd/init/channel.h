/* The init's line to the supervisor or, in a written bundle, to the file that stands in for one. */
#pragma once

#include "runtime/wire/frame.h"

struct channel {
    int input;
    bool standalone;
    struct frame_reader reader;
    struct buffer outgoing;
};

/* The init exits when the supervisor has gone or misspeaks: as PID 1 it takes every other process with it. */
void channel_send(struct channel *channel, enum frame_kind kind, const void *head, size_t head_length, const void *body,
                  size_t body_length);
void channel_send_empty(struct channel *channel, enum frame_kind kind);
/* Takes a frame that has already arrived. */
bool channel_take(struct channel *channel, struct frame *frame);
/* Reads once. Returns false at the end of a bundle's file. */
bool channel_fill(struct channel *channel);
void channel_wait(struct channel *channel, struct frame *frame);
_Noreturn void channel_fail(struct channel *channel, const char *format, ...) PRINTF_LIKE(2);
