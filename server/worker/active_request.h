/* A request inside a worker, from the monitor's command to the worker's report. */
#pragma once

#include "server/worker/state.h"

struct active_request {
    struct active_request *next; /* in its session */
    struct worker_state *worker;
    struct worker_command command;
    struct buffer packed_head;
    int fds[COMMAND_FD_COUNT];
    int input, resizes; /* of an interactive job, as in struct job_io; otherwise -1 */
    struct worker_report report;
    bool has_reported, has_session_state; /* the second is set by session_check */
    /* A worker's first request has no loop to run in yet, so it is cancelled through a descriptor. Any later one is an
     * operation in its session's loop, which sets the flag. */
    int cancel_fd;
    bool is_cancelled;
};

/* Waits for the next command, of any kind. NULL once the monitor has dismissed the worker or gone. */
struct active_request *active_request_receive(struct worker_state *worker);
/* Reads a BODY_DOCUMENT. The front can still write to `contents`, which the tree's references point into. */
int active_request_read_document(struct active_request *request, struct arena *arena, const struct node **whole,
                                 struct spool *contents, struct error *err);
/* Whether the client's leaving cancels it. A request that has a key goes on without its client, and the monitor's own
 * have none. */
bool active_request_needs_client(const struct active_request *request);
/* Makes `cancel_fd`, which is readable at the monitor's next command or when a client that is needed leaves. */
void active_request_open_cancel_fd(struct active_request *request);

/* Calls the handler of its operation, which ends the request, at once or later. */
void active_request_start(struct active_request *request);
/* The audit log, set to name this request's caller. */
const struct audit_log *active_request_audit(struct active_request *request);
/* Replies with only an error. */
void active_request_refuse(struct active_request *request, const struct error *err);
/* Reports that it is done, unless that has been said. `attached` may be -1. */
void active_request_report(struct active_request *request, int attached);
/* Reports it, if it is a request, and frees it. */
void active_request_end(struct active_request *request);
