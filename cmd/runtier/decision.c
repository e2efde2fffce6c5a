#include "cmd/runtier/decision.h"

#include "backends/table.h"
#include "cmd/runtier/request_flags.h"
#include "runtime/policy/exposure.h"

int decision_make(struct decision *decision, const struct invocation *invocation, struct error *err)
{
    struct engine *engine = &decision->engine;
    *decision = (struct decision){0};
    if (engine_survey(engine, option_state_path(invocation), err) < 0)
        return -1;
    if (invocation->usage.code != ERROR_NONE) {
        *err = invocation->usage;
        return -1;
    }
    /* A user who names a server expects that server's policy, so the local policy must not be used in its place. */
    if (option_server(invocation))
        return fail(err, ERROR_INVALID_REQUEST,
                    "only `run` can use a server's policy; remove --socket, --url, RUNTIER_SOCKET and RUNTIER_URL");
    if (option_value(invocation, OPTION_SESSION))
        return fail(err, ERROR_INVALID_REQUEST, "--session: sessions live in a server; run with its --socket or --url");
    decision->has_policy = policy_load(&decision->policy, option_policy_path(invocation), backend_table, err) == 0;
    decision->has_request =
        decision->has_policy &&
        request_from_flags(&decision->request, invocation, &decision->policy, &decision->stdin_is_used, err) == 0;
    decision->has_plan =
        decision->has_request && engine_plan(engine, &decision->plan, &decision->policy, &decision->request, err) == 0;
    const struct tier *tier = decision->plan.sandbox.tier;
    engine->is_remote = tier ? tier_is_remote(tier) : decision->has_policy && policy_is_remote(&decision->policy);
    if (!decision->has_plan)
        return -1;
    return exposure_check(&decision->policy, decision->plan.sandbox.role, engine->state_path, &engine->mounts, err);
}

void decision_free(struct decision *decision)
{
    plan_free(&decision->plan);
    request_free(&decision->request);
    policy_free(&decision->policy);
    engine_close(&decision->engine);
}
