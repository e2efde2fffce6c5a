/*
 * One end of the byte stream between the host and the init, with the table of its open channels. It does no input or
 * output itself: bytes go into `reader`, and come out of `out`.
 *
 * The host opens channels with odd ids and the init with even ones. The init always sends a channel's last frame, so
 * the host knows exactly which channels exist. The init ignores frames for a channel that it has just closed.
 */
#pragma once

#include "runtime/wire/channel.h"

enum { CONTROL_CHANNEL = 0, LINK_CHANNELS_MAX = 2048 /* that one side may have open */ };

struct link {
    enum side side;
    struct frame_reader reader;
    struct buffer out;
    struct channel control, *channels;
    size_t count, opened_by[2];
    uint32_t last_id;
};

struct link link_make(enum side side);
void link_free(struct link *link);
/* NULL if it is not open. The pointer is valid until the link next sends or receives. */
struct channel *link_find(struct link *link, uint32_t id);

/*
 * Takes the next frame that has arrived, and the owner of its channel, which may be NULL. Returns 0 if more bytes are
 * needed, and -1 if the other end has broken the protocol.
 */
int link_receive(struct link *link, struct frame *frame, struct operation **owner);

/* Sends a frame that opens a channel, and returns the channel's id; 0 if too many are open. */
uint32_t link_open(struct link *link, struct frame frame, struct operation *owner);
/* Does nothing if the channel is closed or reset. Returns false if the protocol does not allow the frame. */
bool link_try_send(struct link *link, const struct frame *frame);
/* The same for a frame that this program made, and where a refusal would be a bug. */
void link_send(struct link *link, struct frame frame);
void link_send_text(struct link *link, enum frame_kind kind, uint32_t id, const char *text);
/* Ends the channel from this side, and drops its owner. The host resets it; the init closes it with `error`. */
void link_close(struct link *link, uint32_t id, int error, const char *reason);

/* Whether the channel may send a windowed frame. */
bool link_has_window(struct link *link, uint32_t id);
/* Whether little is waiting to be written. If not, a source should not be asked for more. */
bool link_has_room(const struct link *link);
bool link_wants_data(struct link *link, uint32_t id);
/* Reopens the window for what has been received, but for `held` bytes that this end still has to pass on. */
void link_acknowledge(struct link *link, uint32_t id, size_t held);
/* Writes what a non-blocking descriptor takes now. Fails, with errno set, if it never will. */
int link_flush(struct link *link, int fd);
