/* The plan that the head of a call gives: all but the job's own code and files, which do not decide where it runs. */
#pragma once

#include "engine/engine.h"

struct request_head {
    struct request request;
    struct plan plan;
    const char *session_name;
    bool keeps_variables;
};

/* Free the outline whether or not these fail. After a refusal, `request.role` and `plan.sandbox.role` are set if known.
 */
int request_head_of_run(struct request_head *head, const struct buffer *packed_head, struct error *err);
int request_head_of_session(struct request_head *head, const struct buffer *packed_head, struct error *err);
/* For a role's pool, or its description. `language` may be NULL. */
void request_head_of_role(struct request_head *head, const char *role, const char *language);
int request_head_plan(struct request_head *head, const struct engine *engine, const struct policy *policy,
                      struct error *err);
void request_head_free(struct request_head *head);

/* What replies say of a session. */
void describe_session(struct buffer *out, const char *id, const struct request_head *head);
