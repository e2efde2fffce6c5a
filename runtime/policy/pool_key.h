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
