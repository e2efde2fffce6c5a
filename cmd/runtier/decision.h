/* Turns the command line into a plan, which is the first step of `run`, `explain` and `bundle`. */
#pragma once

#include "cmd/runtier/options.h"
#include "engine/execution.h"

struct decision {
    struct engine engine;
    struct policy policy;
    struct request request;
    struct plan plan;
    bool has_policy, has_request, has_plan;
    bool stdin_is_used;  /* stdin held the request or the code, so the job cannot have it */
    bool is_interactive; /* it is for a server, which is sent stdin while the job runs */
};

/* Changes nothing on the host. Free the decision whether or not this fails. */
int decision_make(struct decision *decision, const struct invocation *invocation, struct error *err);
void decision_free(struct decision *decision);
