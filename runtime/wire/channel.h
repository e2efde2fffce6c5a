/*
 * Which frames each kind of channel allows in each state. This is a pure function of the frames so far. Both ends apply
 * it to what they send and to what they receive, so nothing else has to check the order of frames or their windows.
 */
#pragma once

#include "runtime/wire/frame.h"

enum side { SIDE_HOST, SIDE_INIT };

/* A side may send a windowed frame as long as less than this is unacknowledged. */
enum { CHANNEL_WINDOW_BYTES = 256 * 1024 };

enum channel_state {
    CHANNEL_UNOPENED,
    CHANNEL_CLOSED,

    CONTROL_NEW,
    CONTROL_GREETED, /* by the host alone */
    CONTROL_OPEN,
    CONTROL_NETWORKED,

    PROCESS_LOADING,
    PROCESS_LOADING_FILE,
    PROCESS_RUNNING,

    INTERPRETER_LOADING,
    INTERPRETER_BUSY,
    INTERPRETER_WAITING,

    UPLOAD_BETWEEN_FILES,
    UPLOAD_IN_FILE,
    UPLOAD_ENDED,

    DOWNLOAD_ASKING,
    DOWNLOAD_BETWEEN_FILES,
    DOWNLOAD_IN_FILE,

    STREAM_CONNECTING,
    FILES_ASKING,
    FILES_ANSWERING,

    STREAM_OPEN,
    BASELINE_ANSWERING,
};

struct channel {
    uint32_t id;
    enum channel_state state;
    /* These two are by the side that sent the frames. */
    uint32_t unacknowledged[2];
    bool has_sent_end[2];
    bool is_reset;
    uint64_t pings, pongs;   /* on the control channel */
    struct operation *owner; /* of its frames at this end; may be NULL */
};

/* Moves the channel to its next state. Returns false, and changes nothing, if `sender` may not send the frame now. */
bool channel_apply(struct channel *channel, enum side sender, const struct frame *frame);
