/*
 * A pool key sums up the parts of a plan that are fixed once its sandbox has started. It decides whether a waiting
 * sandbox can take another plan's job.
 */
#pragma once

#include "runtime/policy/plan.h"

struct pool_key {
    struct digest fixed;
    struct limits limits;
    bool limits_are_fixed; /* for a sandbox whose backend sets them at its start */
    bool cpus_are_fixed;   /* it cannot even be given fewer */
};

struct pool_key pool_key_of(const struct plan *plan);
bool pool_key_serves(const struct pool_key *sandbox, const struct pool_key *job);
