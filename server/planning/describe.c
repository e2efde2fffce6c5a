#include "server/planning/describe.h"

#include "server/protocol/descriptions.h"

void describe_session(struct buffer *out, const char *id, const struct request_head *head)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct sandbox_plan *sandbox = &head->plan.sandbox;
    struct description description = {
        .session_id = id,
        .session_name = head->session_name,
        .keeps_variables = head->keeps_variables,
        .role = sandbox->role->name,
        .tier = sandbox->tier->name,
        .image = sandbox->image,
        .languages = policy_language_names(&arena, sandbox->policy),
        .network = destinations_as_names(&arena, &sandbox->network),
        .limits = sandbox->limits,
        .max_limits = head->plan.max_limits,
        .needs_approval = sandbox->role->needs_approval,
    };
    for (size_t i = 0; i < sandbox->secrets.count; i++) {
        const struct secret *secret = policy_find_secret(sandbox->policy, sandbox->secrets.items[i]);
        *ARENA_PUSH(&arena, description.secrets, description.secret_count) = (struct secret_description){
            .name = secret->name, .variable = secret->variable, .is_route = secret->route != NULL};
    }
    for (size_t i = 0; i < sandbox->role->mounts.count; i++)
        names_add(&arena, &description.mounts, sandbox->role->mounts.items[i].path);
    description_pack(out, &description);
}

void describe_role(struct buffer *out, const struct request_head *head)
{
    describe_session(out, NULL, head);
}
