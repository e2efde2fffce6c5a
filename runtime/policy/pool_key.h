/* What of a plan is fixed once its sandbox has started, and so whether a waiting sandbox can take another plan's job.
 */
#pragma once

#include "runtime/policy/plan.h"

struct pool_key {
    struct digest fixed;
    struct limits limits;
    bool limits_are_fixed; /* for a sandbox whose backend sets them at its start */
};

struct pool_key pool_key_of(const struct plan *plan);
bool pool_key_serves(const struct pool_key *sandbox, const struct pool_key *job);

/* The members that tell a caller what its jobs get: role, tier, image, languages, limits, network and secrets. */
void plan_write_terms(struct json *json, const struct plan *plan);
