#include "runtime/wire/channel.h"

struct transition {
    enum channel_state from;
    enum side sender;
    enum frame_kind kind;
    enum channel_state to;
};

/* In each state only one side can change the state, so frames that cross each other are valid at both ends. */
static const struct transition transitions[] = {
    {CONTROL_NEW, SIDE_HOST, FRAME_HELLO, CONTROL_GREETED},
    {CONTROL_GREETED, SIDE_INIT, FRAME_HELLO, CONTROL_OPEN},
    {CONTROL_OPEN, SIDE_HOST, FRAME_PING, CONTROL_OPEN},
    {CONTROL_OPEN, SIDE_INIT, FRAME_PONG, CONTROL_OPEN},
    {CONTROL_OPEN, SIDE_INIT, FRAME_ACTIVITY, CONTROL_OPEN},
    {CONTROL_OPEN, SIDE_HOST, FRAME_NETWORK, CONTROL_NETWORKED},
    {CONTROL_NETWORKED, SIDE_HOST, FRAME_PING, CONTROL_NETWORKED},
    {CONTROL_NETWORKED, SIDE_INIT, FRAME_PONG, CONTROL_NETWORKED},
    {CONTROL_NETWORKED, SIDE_INIT, FRAME_ACTIVITY, CONTROL_NETWORKED},
    {CONTROL_NETWORKED, SIDE_INIT, FRAME_DATAGRAM, CONTROL_NETWORKED},
    {CONTROL_NETWORKED, SIDE_HOST, FRAME_DATAGRAM, CONTROL_NETWORKED},
    {CONTROL_NETWORKED, SIDE_HOST, FRAME_LISTEN, CONTROL_NETWORKED},
    {CONTROL_NETWORKED, SIDE_HOST, FRAME_NETWORK_END, CONTROL_NETWORKED},

    {CHANNEL_UNOPENED, SIDE_HOST, FRAME_OPEN_PROCESS, PROCESS_LOADING},
    {PROCESS_LOADING, SIDE_HOST, FRAME_ARG, PROCESS_LOADING},
    {PROCESS_LOADING, SIDE_HOST, FRAME_ENV, PROCESS_LOADING},
    {PROCESS_LOADING, SIDE_HOST, FRAME_CWD, PROCESS_LOADING},
    {PROCESS_LOADING, SIDE_HOST, FRAME_WORKDIR, PROCESS_LOADING},
    {PROCESS_LOADING, SIDE_HOST, FRAME_USER, PROCESS_LOADING},
    {PROCESS_LOADING, SIDE_HOST, FRAME_FILTER, PROCESS_LOADING},
    {PROCESS_LOADING, SIDE_HOST, FRAME_FILE_BEGIN, PROCESS_LOADING_FILE},
    {PROCESS_LOADING_FILE, SIDE_HOST, FRAME_FILE_DATA, PROCESS_LOADING_FILE},
    {PROCESS_LOADING_FILE, SIDE_HOST, FRAME_FILE_END, PROCESS_LOADING},
    {PROCESS_LOADING, SIDE_HOST, FRAME_START, PROCESS_RUNNING},
    {PROCESS_RUNNING, SIDE_HOST, FRAME_DATA, PROCESS_RUNNING},
    {PROCESS_RUNNING, SIDE_HOST, FRAME_END, PROCESS_RUNNING},
    {PROCESS_RUNNING, SIDE_HOST, FRAME_KILL, PROCESS_RUNNING},
    {PROCESS_RUNNING, SIDE_HOST, FRAME_SIGNAL, PROCESS_RUNNING},
    {PROCESS_RUNNING, SIDE_HOST, FRAME_RESIZE, PROCESS_RUNNING},
    {PROCESS_RUNNING, SIDE_INIT, FRAME_STARTED, PROCESS_RUNNING},
    {PROCESS_RUNNING, SIDE_INIT, FRAME_DATA, PROCESS_RUNNING},
    {PROCESS_RUNNING, SIDE_INIT, FRAME_STDERR, PROCESS_RUNNING},
    {PROCESS_RUNNING, SIDE_INIT, FRAME_RICH_OUTPUT, PROCESS_RUNNING},
    {PROCESS_RUNNING, SIDE_INIT, FRAME_EXIT, CHANNEL_CLOSED},

    {CHANNEL_UNOPENED, SIDE_HOST, FRAME_OPEN_INTERPRETER, INTERPRETER_LOADING},
    {INTERPRETER_LOADING, SIDE_HOST, FRAME_ARG, INTERPRETER_LOADING},
    {INTERPRETER_LOADING, SIDE_HOST, FRAME_ENV, INTERPRETER_LOADING},
    {INTERPRETER_LOADING, SIDE_HOST, FRAME_WORKDIR, INTERPRETER_LOADING},
    {INTERPRETER_LOADING, SIDE_HOST, FRAME_FILTER, INTERPRETER_LOADING},
    {INTERPRETER_LOADING, SIDE_HOST, FRAME_START, INTERPRETER_BUSY},
    {INTERPRETER_BUSY, SIDE_INIT, FRAME_REPORT, INTERPRETER_WAITING},
    {INTERPRETER_WAITING, SIDE_HOST, FRAME_PRELOAD, INTERPRETER_BUSY},

    {CHANNEL_UNOPENED, SIDE_HOST, FRAME_OPEN_UPLOAD, UPLOAD_BETWEEN_FILES},
    {UPLOAD_BETWEEN_FILES, SIDE_HOST, FRAME_FILE_BEGIN, UPLOAD_IN_FILE},
    {UPLOAD_IN_FILE, SIDE_HOST, FRAME_FILE_DATA, UPLOAD_IN_FILE},
    {UPLOAD_IN_FILE, SIDE_HOST, FRAME_FILE_END, UPLOAD_BETWEEN_FILES},
    {UPLOAD_BETWEEN_FILES, SIDE_HOST, FRAME_END, UPLOAD_ENDED},

    {CHANNEL_UNOPENED, SIDE_HOST, FRAME_OPEN_DOWNLOAD, DOWNLOAD_ASKING},
    {DOWNLOAD_ASKING, SIDE_HOST, FRAME_PATTERN, DOWNLOAD_ASKING},
    {DOWNLOAD_ASKING, SIDE_HOST, FRAME_COLLECT, DOWNLOAD_BETWEEN_FILES},
    {DOWNLOAD_BETWEEN_FILES, SIDE_INIT, FRAME_DIRECTORY, DOWNLOAD_BETWEEN_FILES},
    {DOWNLOAD_BETWEEN_FILES, SIDE_INIT, FRAME_SKIPPED, DOWNLOAD_BETWEEN_FILES},
    {DOWNLOAD_BETWEEN_FILES, SIDE_INIT, FRAME_FILE_BEGIN, DOWNLOAD_IN_FILE},
    {DOWNLOAD_IN_FILE, SIDE_INIT, FRAME_FILE_DATA, DOWNLOAD_IN_FILE},
    {DOWNLOAD_IN_FILE, SIDE_INIT, FRAME_FILE_END, DOWNLOAD_BETWEEN_FILES},
    {DOWNLOAD_IN_FILE, SIDE_INIT, FRAME_SKIPPED, DOWNLOAD_BETWEEN_FILES},

    {CHANNEL_UNOPENED, SIDE_HOST, FRAME_OPEN_FILES, FILES_ASKING},
    {FILES_ASKING, SIDE_HOST, FRAME_FILE_REQUEST, FILES_ANSWERING},
    {FILES_ANSWERING, SIDE_INIT, FRAME_ENTRY, FILES_ANSWERING},
    {FILES_ANSWERING, SIDE_INIT, FRAME_FILE_DATA, FILES_ANSWERING},
    {FILES_ANSWERING, SIDE_INIT, FRAME_FILE_END, FILES_ANSWERING},

    {CHANNEL_UNOPENED, SIDE_INIT, FRAME_OPEN_EGRESS, STREAM_OPEN},
    {CHANNEL_UNOPENED, SIDE_HOST, FRAME_OPEN_PORT, STREAM_CONNECTING},
    {STREAM_CONNECTING, SIDE_INIT, FRAME_CONNECTED, STREAM_OPEN},
    {STREAM_OPEN, SIDE_HOST, FRAME_DATA, STREAM_OPEN},
    {STREAM_OPEN, SIDE_HOST, FRAME_END, STREAM_OPEN},
    {STREAM_OPEN, SIDE_INIT, FRAME_DATA, STREAM_OPEN},
    {STREAM_OPEN, SIDE_INIT, FRAME_END, STREAM_OPEN},
};

static bool follow_table(struct channel *channel, enum side sender, enum frame_kind kind)
{
    for (const struct transition *row = transitions; row < transitions + COUNT_OF(transitions); row++) {
        if (row->from == channel->state && row->sender == sender && row->kind == kind) {
            channel->state = row->to;
            return true;
        }
    }
    return false;
}

/* The frames that mean the same in every state of every channel but the control channel. */
static bool apply_common(struct channel *channel, enum side sender, const struct frame *frame)
{
    if (channel->id == 0 || channel->state == CHANNEL_UNOPENED || channel->state == CHANNEL_CLOSED)
        return false;
    if (frame->kind == FRAME_ACK) {
        uint32_t bytes = FRAME_HEAD(frame, struct wire_ack).bytes;
        if (bytes == 0 || bytes > channel->unacknowledged[!sender])
            return false;
        channel->unacknowledged[!sender] -= bytes;
    } else if (frame->kind == FRAME_RESET && sender == SIDE_HOST) {
        channel->is_reset = true;
    } else if (frame->kind == FRAME_CLOSE && sender == SIDE_INIT) {
        channel->state = CHANNEL_CLOSED;
    } else {
        return false;
    }
    return true;
}

bool channel_apply(struct channel *channel, enum side sender, const struct frame *frame)
{
    enum frame_kind kind = frame->kind;
    size_t cost = frame_window_cost(frame);
    if (sender == SIDE_HOST && channel->is_reset)
        return false;
    if (kind == FRAME_FAILED)
        return channel->id == 0 && sender == SIDE_INIT;
    if (kind == FRAME_ACK || kind == FRAME_RESET || kind == FRAME_CLOSE)
        return apply_common(channel, sender, frame);
    if (cost && channel->unacknowledged[sender] >= CHANNEL_WINDOW_BYTES)
        return false;
    if ((cost || kind == FRAME_END) && channel->has_sent_end[sender])
        return false;
    if ((kind == FRAME_PONG && channel->pongs == channel->pings) || !follow_table(channel, sender, kind))
        return false;
    channel->unacknowledged[sender] += (uint32_t)cost;
    channel->has_sent_end[sender] |= kind == FRAME_END;
    channel->pings += kind == FRAME_PING;
    channel->pongs += kind == FRAME_PONG;
    return true;
}
