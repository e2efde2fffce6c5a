/* The exec stream to a Pod's init: a WebSocket, framed by wslay, on a connection that libcurl has made. */
#pragma once

#include <wslay/wslay.h>

#include "cmd/kube/pod.h"

struct stream {
    CURL *curl;
    curl_socket_t socket;
    wslay_event_context_ptr frames;
    struct buffer received, unsent; /* as on the connection */
    struct buffer output;           /* of the init, not yet written to stdout */
    struct buffer complaint;        /* the beginning of what the exec's stderr and status have said */
    bool has_status;                /* the process has ended, rather than the connection */
    bool is_over;
    int64_t heard_at;
};

/* Nothing is sent to the init before this has succeeded, and it succeeds at most once for a Pod. */
int stream_open(struct stream *stream, struct pod *pod, int64_t deadline, struct error *err);
/* Carries stdin to the init and its frames to stdout. Returns false if it ended because `cancel_fd` was readable. */
bool stream_carry(struct stream *stream, int cancel_fd);
void stream_close(struct stream *stream);
