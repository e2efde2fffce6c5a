/* What a worker holds from its start to its end: the engine, its one sandbox, and its socket to the monitor. */
#pragma once

#include "engine/execution.h"
#include "server/planning/request_head.h"
#include "server/worker/control.h"

struct worker_state {
    const struct policy *policy;
    struct engine engine;
    struct error engine_failure; /* why it did not open; every request is then refused with this */
    struct remote_caller caller; /* whom the audit log names */
    int control;
    struct request_head head; /* of its pool or session */
    struct prepared_sandbox prepared;
    bool has_sandbox;
    struct held_session *session; /* NULL unless it holds one */
};

/* `attached` may be -1. */
void worker_send_report(const struct worker_state *worker, const struct worker_report *report, int attached);
void worker_report_leaving(const struct worker_state *worker, const struct error *why);

/* Plans the worker's head, and starts a sandbox for that. Close the sandbox whether or not this fails. */
int worker_start_sandbox(struct worker_state *worker, int cancel_fd, enum sandbox_use use, struct error *err);
void worker_close_sandbox(struct worker_state *worker);
