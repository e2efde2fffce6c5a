#include "server/planning/session_job.h"

#include <string.h>

#include "runtime/policy/pool_key.h"

static int deny(const char *field, enum error_code code, struct error *err)
{
    return fail(err, code, "%s: a session fixes this when it is created; leave it out, or create another session",
                field);
}

static int inherit_limits(const struct sandbox_plan *session, struct request *request, struct error *err)
{
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++) {
        uint64_t *wanted = &request->limits.value[key];
        if (*wanted == 0 && !request_defaults_to_maximum(request, key))
            *wanted = session->limits.value[key];
        if (*wanted != session->limits.value[key] && !limit_is_for_each_job(key)) {
            AUTO_FREE char *field = xformat("limits.%s", limit_name(key));
            return deny(field, ERROR_LIMIT_DENIED, err);
        }
    }
    return 0;
}

static int check_placement(const struct sandbox_plan *session, const struct request *request, struct error *err)
{
    long rank = request->tier ? names_find(&session->policy->tier_names, request->tier) : (long)session->tier->rank;
    if (request->role && strcmp(request->role, session->role->name) != 0)
        return deny("role", ERROR_ROLE_DENIED, err);
    if (rank > (long)session->tier->rank || rank < (long)session->role->tier->rank)
        return deny("tier", ERROR_TIER_DENIED, err);
    if (request->image && strcmp(request->image, session->image) != 0)
        return deny("image", ERROR_IMAGE_DENIED, err);
    return 0;
}

int session_job_plan(const struct session_spec *spec, const struct request_head *head, const struct engine *engine,
                     struct request *request, struct plan *plan, struct error *err)
{
    const struct sandbox_plan *session = &head->plan.sandbox;
    bool names_network = request->has_network, names_secrets = request->has_secrets;
    if (check_placement(session, request, err) < 0 || inherit_limits(session, request, err) < 0)
        return -1;
    request->role = session->role->name;
    request->tier = session->tier->name;
    request->image = head->request.image;
    if (!names_network)
        request->network = session->network;
    if (!names_secrets)
        request->secrets = session->secrets;
    request->has_network = request->has_secrets = request->in_session = true;
    if (session_spec_plan(spec, engine, plan, session->policy, request, err) < 0)
        return -1;
    plan->sandbox.role = session->role;
    plan->sandbox.user = session->user;

    struct pool_key has = pool_key_of(&head->plan), needs = pool_key_of(plan);
    if (pool_key_serves(&has, &needs))
        return 0;
    if (plan->sandbox.tier == session->tier && names_network)
        return deny("network", ERROR_NETWORK_DENIED, err);
    if (plan->sandbox.tier == session->tier && names_secrets)
        return deny("secrets", ERROR_SECRET_DENIED, err);
    return fail(err, ERROR_TIER_DENIED, "tier: %s gives this job more isolation than the session has; create one on %s",
                plan->tier_rule, plan->sandbox.tier->name);
}
