#include "runtime/policy/pool_key.h"

#include <string.h>

static void add_set(struct sha256_ctx *hash, struct arena *arena, const struct names *names)
{
    struct names sorted = {0};
    for (size_t i = 0; i < names->count; i++)
        names_add(arena, &sorted, names->items[i]);
    names_sort(&sorted);
    digest_add_piece(hash, &sorted.count, sizeof(sorted.count));
    for (size_t i = 0; i < sorted.count; i++)
        digest_add_text(hash, sorted.items[i]);
}

struct pool_key pool_key_of(const struct plan *plan)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names network = destinations_as_names(&arena, &plan->sandbox.network);
    struct names seccomp = seccomp_plan_names(&arena, &plan->sandbox.seccomp);
    struct sha256_ctx hash;
    sha256_init(&hash);
    digest_add_text(&hash, plan->sandbox.role->name);
    digest_add_text(&hash, plan->sandbox.tier->name);
    digest_add_text(&hash, plan->sandbox.image_digest.hex[0] ? plan->sandbox.image_digest.hex : plan->sandbox.image);
    digest_add_text(&hash, role_user_names[plan->sandbox.role->user]);
    digest_add_text(&hash, plan->sandbox.user ? plan->sandbox.user : "");
    /* Where the init keeps this limit across users, it does so from its first process on. */
    if (plan->sandbox.role->user != ROLE_USER_AGENT)
        digest_add_piece(&hash, &plan->sandbox.limits.value[LIMIT_PIDS], sizeof(uint64_t));
    add_set(&hash, &arena, &network);
    add_set(&hash, &arena, &plan->sandbox.secrets);
    add_set(&hash, &arena, &seccomp);
    digest_add_piece(&hash, &plan->sandbox.limits.value[LIMIT_DISK], sizeof(uint64_t));
    return (struct pool_key){digest_finish(&hash), plan->sandbox.limits};
}

bool pool_key_serves(const struct pool_key *sandbox, const struct pool_key *job)
{
    const uint64_t *has = sandbox->limits.value, *needs = job->limits.value;
    return strcmp(sandbox->fixed.hex, job->fixed.hex) == 0 &&
           (!sandbox->cpus_are_fixed || has[LIMIT_CPUS] == needs[LIMIT_CPUS]) &&
           (!sandbox->limits_are_fixed ||
            (has[LIMIT_MEMORY] == needs[LIMIT_MEMORY] && has[LIMIT_CPUS] >= needs[LIMIT_CPUS]));
}
