/*
 * Decides which role and tier an engine's container gets. The decision is a pure function of the policy and of what the
 * engine says about the container.
 */
#pragma once

#include "runtime/policy/policy.h"

#define TIER_ANNOTATION "io.runtier.tier"

struct placement_input {
    const char *named_role;        /* from the name that runtier-oci was called by, or NULL */
    const char *namespace, *image; /* NULL if the engine does not say */
    const struct node *annotations;
    /* The role and tier of its pod's sandbox, or NULL if it joins none. */
    const char *sandbox_role, *sandbox_tier;
};

struct placement {
    const struct role *role;
    const struct tier *tier;
    const char *rule; /* the rule that set the tier */
};

/* After a refusal, `placement` holds as much as was known. */
int placement_decide(struct arena *arena, const struct policy *policy, const struct placement_input *input,
                     struct placement *placement, struct error *err);
/* The patterns are shell patterns in which `*` also matches a slash. A NULL `text` matches none. */
bool matches_a_pattern(const struct names *patterns, const char *text);
