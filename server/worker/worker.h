/*
 * A worker is the supervisor of one sandbox under `runtier serve`. It is forked from the monitor with its policy.
 * It runs one job and leaves, or holds a session and is sent each new policy. If the monitor goes, it cancels its job
 * and leaves.
 */
#pragma once

#include "engine/execution.h"
#include "server/planning/session_spec.h"
#include "server/worker/control.h"

/* With `pool_role`, it starts a sandbox before any order comes. */
_Noreturn void worker_main(const struct policy *policy, const char *state_path, int control,
                           const struct role *pool_role);

/* The rest is for the worker's own files. */

/* A session's terms under a policy that came after its creation. */
struct revision {
    struct policy policy;
    struct request_head head;
};

struct worker_state {
    const struct policy *policy;
    struct engine engine;
    struct error broken; /* why the engine did not open */
    int control;
    struct request_head head; /* of its pool or session */
    struct prepared_sandbox prepared;
    bool has_sandbox;
    char session[RANDOM_ID_LENGTH + 1]; /* empty unless it holds one */
    struct session_spec spec;           /* of its session */
    struct revision *revision;          /* NULL until a reload */
};

struct active_request {
    struct worker_command command;
    struct buffer packed_head;
    int fds[COMMAND_FD_COUNT];
    int cancel; /* readable once the monitor cancels or goes, or the client does and the request has no key */
    bool has_reported;
    struct worker_report report;
};

/* worker.c. False once the monitor has dismissed it. */
bool active_request_receive(struct worker_state *worker, struct active_request *active);
/* Calls the handler of its operation. */
void active_request_start(struct worker_state *worker, struct active_request *active);
/* Reports that it is done, unless that has been said. `attached` may be -1. */
void active_request_report(const struct worker_state *worker, struct active_request *active, int attached);
void active_request_end(const struct worker_state *worker, struct active_request *active);
/* Answers with a result that has only the error. */
void active_request_refuse(struct active_request *active, const struct error *err);
void worker_report_leaving(const struct worker_state *worker, const struct error *why);
/* Starts the sandbox of the outline's plan. */
int worker_start_sandbox(struct worker_state *worker, int cancel_fd, enum sandbox_use use, struct error *err);
void worker_close_sandbox(struct worker_state *worker);

/* job.c */
void start_job(struct worker_state *worker, struct active_request *active);

/* session.c */
void start_session(struct worker_state *worker, struct active_request *creation);
/* Makes the plan of a job in the session, or refuses a job that asks for what the session has not got. */
int session_plan_job(const struct worker_state *worker, struct request *request, struct plan *plan, struct error *err);
/* Sets what the report says of the session, after a job or a transfer. */
void session_report_state(struct worker_state *worker, struct worker_report *report);

/* transfer.c */
void start_upload(struct worker_state *worker, struct active_request *active);
void start_download(struct worker_state *worker, struct active_request *active);
