#include "server/monitor/request_plan.h"

#include <string.h>

#include "server/monitor/config.h"
#include "server/monitor/sessions.h"

static int plan_new_sandbox(struct queued_request *request, struct request_head *head, const struct caller *caller,
                            struct error *err)
{
    const struct policy *policy = config_policy();
    const struct session *session = session_of(request);
    const struct sandbox_plan *sandbox = &head->plan.sandbox;
    const char *role = head->request.role;
    if (!role && policy->default_role)
        role = policy->default_role->name;
    /* The role is checked first, since the plan's refusals would tell of roles that are not the caller's. */
    if (caller_check_role(caller, role, err) < 0 || request_head_plan(head, config_engine(), policy, err) < 0)
        return -1;
    if (session && strcmp(sandbox->role->name, session->role) != 0)
        return fail(err, ERROR_CONFLICT, "role: a new policy changed the default while the request waited; try again");
    if (request->entry.creates_session && sandbox->role->needs_approval)
        return fail(err, ERROR_ROLE_DENIED,
                    "role: %s needs approval of exactly what runs, so it has no sessions; run each job by itself",
                    role);
    request->pool_key = pool_key_of(&head->plan);
    request->limits = sandbox->limits;
    request->entry.memory = sandbox->limits.value[LIMIT_MEMORY];
    if (sandbox->tier->class_count)
        request->entry.memory += sandbox->tier->classes[0]->overhead_memory;
    if (request->entry.memory > policy->server.memory_bytes)
        return fail(err, ERROR_LIMIT_DENIED,
                    "limits.memory: with its sandbox, the job needs more than the %s that the server has for all jobs; "
                    "ask for less, or raise server.memory and any limit on the server's cgroup",
                    LIMIT_TEXT(LIMIT_MEMORY, policy->server.memory_bytes));
    return 0;
}

static int plan(struct queued_request *request, struct request_head *head, struct error *err)
{
    const struct caller *caller;
    if (caller_identify(config_policy(), &request->credentials, &caller, err) < 0)
        return -1;
    snprintf(request->command.caller.name, sizeof(request->command.caller.name), "%s", caller_name(caller));
    int outcome = request->entry.creates_session ? request_head_of_session(head, &request->packed_head, err)
                                                 : request_head_of_run(head, &request->packed_head, err);
    if (outcome < 0)
        return -1;
    if (head->request.key && (!request_needs(request)->is_job || request->command.message.interactive))
        return fail(err, ERROR_INVALID_REQUEST, "key: only a run whose request has all of its input can have one");
    if (request_needs(request)->session != SESSION_EXISTING)
        return plan_new_sandbox(request, head, caller, err);
    /* The session's worker judges the rest. */
    request->limits = session_of(request)->limits;
    if (head->request.limits.value[LIMIT_OUTPUT])
        request->limits.value[LIMIT_OUTPUT] = head->request.limits.value[LIMIT_OUTPUT];
    return 0;
}

static uint64_t largest_result_on_disk(const struct queued_request *request)
{
    uint64_t output = request->limits.value[LIMIT_OUTPUT];
    uint64_t streams = output > SPOOL_IN_MEMORY_MAX ? 2 * output : 0;
    return streams + (request->command.message.collects ? request->limits.value[LIMIT_DISK] : 0);
}

struct digest request_plan(struct queued_request *request)
{
    CLEANUP(request_head_free) struct request_head head = {0};
    const struct operation_needs *needs = request_needs(request);
    struct admission_entry *entry = &request->entry;
    struct error err;
    entry->share = &request->account->share;
    entry->needs_slot = needs->slot;
    entry->needs_memory = needs->memory;
    entry->returns_result = needs->returns_result;
    entry->is_long_lived = needs->long_lived;
    entry->creates_session = needs->session == SESSION_CREATED;
    entry->is_refusal = plan(request, &head, &err) < 0;
    entry->result_bytes = needs->is_job && !entry->is_refusal ? largest_result_on_disk(request) : 0;
    request->command.refusal = entry->is_refusal ? err : (struct error){0};

    const char *role = head.plan.sandbox.role ? head.plan.sandbox.role->name : "";
    snprintf(request->role, sizeof(request->role), "%s", entry->session ? session_of(request)->role : role);
    if (entry->is_refusal || !head.request.key)
        return (struct digest){0};
    return key_name(request->account->name, head.request.key);
}
