/* A job's way through a worker, from its request to its result: in a new sandbox, a pool's member or a session. */
#pragma once

#include "server/protocol/packed_result.h"
#include "server/worker/active_request.h"
#include "server/worker/output_events.h"

/* In a session it starts an operation and returns. Elsewhere it returns once the request has ended. */
void start_job(struct active_request *request);

/* The rest is what a detached process shares with a job. */
struct served_job {
    struct active_request *active;
    struct request request;
    bool has_request;
    struct spool body, code;
    struct plan plan;
    struct result result;
    struct kept_result kept;
    struct output_events output;

    /* Only in a session. */
    struct operation operation;
    struct execution execution;
    struct reloaded_policy *policy;
    bool has_passed_on_cancel;
};

struct served_job *served_job_create(struct active_request *request);
/* Reads the request's body, and makes the plan. */
int served_job_plan(struct served_job *job, struct error *err);
/* Audits the refusal and replies with it. This frees the job and its request. */
void served_job_refuse(struct served_job *job, const struct error *err);
/* But not its request. */
void served_job_free(struct served_job *job);

/*
 * Reports the request, and sends the result after what `packed` already has, which this frees. The front is handed the
 * result's files, so this never waits for the client.
 */
void send_result(struct active_request *request, struct result *result, struct packed_result *packed);
