/* The values of a plan's secrets. They are read for one sandbox, and never become part of the plan. */
#pragma once

#include "runtime/policy/plan.h"
#include "runtime/secrets/mask.h"

struct secret_value {
    const struct secret *secret;
    const char *value;
    struct names earlier; /* values that a job of this sandbox may have seen */
};

/* A zeroed set is empty. */
struct secrets {
    struct arena arena;
    struct secret_value *items;
    size_t count;
    const char *proxy_credentials; /* user:password, or NULL */
    struct arena mask_arena;
    struct mask mask; /* masks the values that the job gets */
};

/* Free the set whether or not this fails. */
int secrets_read(struct secrets *secrets, const struct sandbox_plan *plan, struct error *err);
/*
 * Reads the values again, and sets `*changed` if one is new, even if the call then fails. With `were_seen`, the old
 * values stay masked, since a job may have left them in a file or a variable.
 */
int secrets_read_again(struct secrets *secrets, const struct sandbox_plan *plan, bool were_seen, bool *changed,
                       struct error *err);
/*
 * Points the secrets at their definitions in another policy, which must have them all. The old policy must not have
 * been freed yet.
 */
void secrets_change_policy(struct secrets *secrets, const struct policy *policy);
void secrets_free(struct secrets *secrets);
