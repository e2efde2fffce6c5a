/* The plan that the head of a call gives: all but the job's own code and files, which do not decide where it runs. */
#pragma once

#include "engine/engine.h"

struct outline {
    struct request request;
    struct plan plan;
    const char *session_name;
    bool keeps_variables;
};

/* Free the outline whether or not these fail. After a refusal, `request.role` and `plan.sandbox.role` are set if known.
 */
int outline_of_run(struct outline *outline, const struct buffer *head, struct error *err);
int outline_of_session(struct outline *outline, const struct buffer *head, struct error *err);
/* For a role's pool, or its description. `language` may be NULL. */
void outline_of_role(struct outline *outline, const char *role, const char *language);
int outline_plan(struct outline *outline, const struct engine *engine, const struct policy *policy, struct error *err);
void outline_free(struct outline *outline);

/* What replies say of a session. */
void describe_session(struct buffer *out, const char *id, const struct outline *outline);
