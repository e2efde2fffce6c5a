/*
 * A worker is the supervisor of one sandbox under `runtier serve`. It is forked from the monitor with its policy.
 * It runs one job and leaves, or holds a session and is sent each new policy. If the monitor goes, it cancels its job
 * and leaves.
 */
#pragma once

#include "engine/execution.h"
#include "server/protocol/grant.h"
#include "server/protocol/orders.h"

/* With `pool_role`, it starts a sandbox before any order comes. */
_Noreturn void worker_main(const struct policy *policy, const char *state_path, int control,
                           const struct role *pool_role);

/* The rest is for the worker's own files. */

/* A session's terms under a policy that came after its creation. */
struct revision {
    struct policy policy;
    struct outline outline;
};

struct post {
    const struct policy *policy;
    struct engine engine;
    struct error broken; /* why the engine did not open */
    int control;
    struct outline outline; /* of its pool or session */
    struct prepared_sandbox prepared;
    bool has_sandbox;
    char session[RANDOM_ID_LENGTH + 1]; /* empty unless it holds one */
    struct grant grant;                 /* of its session */
    struct revision *revision;          /* NULL until a reload */
};

struct assignment {
    struct order order;
    struct buffer head;
    int fds[ORDER_FD_COUNT];
    int cancel; /* readable once the monitor cancels or goes, or the client does and the request has no key */
    bool has_reported;
    struct report report;
};

/* worker.c. False once the monitor has dismissed it. */
bool assignment_receive(struct post *post, struct assignment *assignment);
/* False for a new policy, and for an order to cancel, which is late. Neither gets an answer. */
bool assignment_is_work(const struct assignment *assignment);
/* Reports that it is done, unless that has been said. */
void assignment_report(const struct post *post, struct assignment *assignment);
/* The same, with a socket whose other end is open for as long as the reply is being sent. */
void assignment_report_with(const struct post *post, struct assignment *assignment, int sender);
void assignment_end(const struct post *post, struct assignment *assignment);
/* Answers with a result that has only the error. */
void assignment_refuse(struct assignment *assignment, const struct error *err);
void post_say_leaving(const struct post *post, const struct error *why);
/* Starts the sandbox of the outline's plan. */
int post_start_sandbox(struct post *post, int cancel_fd, enum sandbox_use use, struct error *err);
void post_close_sandbox(struct post *post);

/* worker_job.c */
void carry_out_job(struct post *post, struct assignment *assignment);

/* worker_session.c */
void hold_session(struct post *post, struct assignment *creation);
/* Makes the plan of a job in the session, or refuses a job that asks for what the session has not got. */
int session_plan_job(const struct post *post, struct request *request, struct plan *plan, struct error *err);
/* Sets what the report says of the session, after a job or a transfer. */
void session_take_stock(struct post *post, struct report *report);

/* worker_files.c */
void put_file(struct post *post, struct assignment *assignment);
void get_file(struct post *post, struct assignment *assignment);
