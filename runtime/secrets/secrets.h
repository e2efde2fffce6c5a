/* The values of a plan's secrets. They are read for one sandbox, and never become part of the plan. */
#pragma once

#include "runtime/policy/plan.h"
#include "runtime/secrets/mask.h"

struct secret_value {
    const struct secret *secret;
    const char *value;
};

/* A zeroed set is empty. */
struct secrets {
    struct arena arena;
    struct secret_value *items;
    size_t count;
    const char *proxy_credentials; /* user:password, or NULL */
    struct mask mask;              /* of the values that the job gets */
};

/* Free the set whether or not this fails. */
int secrets_read(struct secrets *secrets, const struct plan *plan, struct error *err);
void secrets_free(struct secrets *secrets);
