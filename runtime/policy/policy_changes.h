/* What differs between two policies, and which of the differences let a job or a caller do more. */
#pragma once

#include "runtime/policy/policy.h"

struct policy_change {
    const char *subject; /* such as "roles.coder", "callers.ci" or "egress" */
    const char *text;
    bool is_weaker;
};

struct policy_changes {
    struct policy_change *items;
    size_t count;
};

/* Every difference in a role, a caller or another section gives at least one change. It reads seccomp profiles. */
struct policy_changes policy_compare(struct arena *arena, const struct policy *before, const struct policy *after);
