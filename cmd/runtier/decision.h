/* From the command line to a plan: the start of `run`, `explain` and `bundle`. */
#pragma once

#include "cmd/runtier/options.h"
#include "engine/execution.h"

struct decision {
    struct engine engine;
    struct policy policy;
    struct request request;
    struct plan plan;
    bool has_policy, has_request, has_plan;
    bool stdin_is_used; /* it held the request or the code */
};

/* Changes nothing on the host. Free the decision whether or not this fails. */
int decision_make(struct decision *decision, const struct invocation *invocation, struct error *err);
void decision_free(struct decision *decision);
