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
           (!sandbox->limits_are_fixed ||
            (has[LIMIT_MEMORY] == needs[LIMIT_MEMORY] && has[LIMIT_CPUS] >= needs[LIMIT_CPUS]));
}

void plan_write_terms(struct json *json, const struct plan *plan)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names languages = policy_language_names(&arena, plan->sandbox.policy);
    struct names network = destinations_as_names(&arena, &plan->sandbox.network);
    json_string(json, "role", plan->sandbox.role->name);
    json_string(json, "tier", plan->sandbox.tier->name);
    json_string(json, "image", plan->sandbox.image);
    json_strings(json, "languages", &languages);
    limits_write(json, "limits", &plan->sandbox.limits);
    limits_write(json, "max_limits", &plan->max_limits);
    json_strings(json, "network", &network);
    json_list(json, "secrets");
    for (size_t i = 0; i < plan->sandbox.secrets.count; i++) {
        const struct secret *secret = policy_find_secret(plan->sandbox.policy, plan->sandbox.secrets.items[i]);
        json_object(json, NULL);
        json_string(json, "name", secret->name);
        json_string(json, "env", secret->variable);
        json_string(json, "delivery", secret->route ? "route" : "env");
        json_object_end(json);
    }
    json_list_end(json);
    json_list(json, "mounts");
    for (size_t i = 0; i < plan->sandbox.role->mounts.count; i++)
        json_string(json, NULL, plan->sandbox.role->mounts.items[i].path);
    json_list_end(json);
    json_bool(json, "approval", plan->sandbox.role->needs_approval);
}
