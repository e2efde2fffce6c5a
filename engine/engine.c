#include "engine/engine.h"

#include <unistd.h>

#include "backends/local/rootless.h"
#include "bundles/image.h"

int engine_survey(struct engine *engine, const char *state_path, struct error *err)
{
    *engine = (struct engine){.state_path = state_path, .state.fd = -1, .audit.fd = -1};
    return mount_table_read(&engine->arena, &engine->mounts, err);
}

int engine_open(struct engine *engine, const struct policy *policy, struct error *err)
{
    if (geteuid() != 0 && !engine->is_remote &&
        (rootless_enter(err) < 0 || mount_table_read(&engine->arena, &engine->mounts, err) < 0))
        return -1;
    if (state_open(&engine->state, engine->state_path, STATE_CREATE, err) < 0 ||
        audit_open(&engine->audit, &engine->state, err) < 0)
        return -1;
    if (policy)
        engine->audit.settings = policy->audit;
    return 0;
}

void engine_close(struct engine *engine)
{
    audit_close(&engine->audit);
    state_close(&engine->state);
    arena_free(&engine->arena);
}

int engine_plan(const struct engine *engine, struct plan *plan, const struct policy *policy,
                const struct request *request, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    int outcome = plan_make_with_catalog(plan, policy, request, image_catalog_load(&arena, engine->state_path), err);
    plan->catalog = NULL;
    return outcome;
}

void result_describe_plan(struct result *result, const struct plan *plan)
{
    result->role = plan->sandbox.role->name;
    result->tier = plan->sandbox.tier->name;
    result->image = plan->sandbox.image;
    result->image_digest = plan->sandbox.image_digest;
    result->limits = plan->sandbox.limits;
}
