#include "runtime/policy/plan.h"

#include <string.h>

#include "runtime/policy/plan_program.h"
#include "runtime/policy/plan_remote.h"

static int choose_role(struct plan *plan, struct error *err)
{
    const struct policy *policy = plan->sandbox.policy;
    const char *name = plan->request->role;
    long index = name ? names_find(&policy->role_names, name) : -1;
    if (name && index < 0)
        return fail(err, ERROR_ROLE_DENIED, "role: there is no role \"%.100s\" in %s; %s", name, policy->name,
                    SUGGEST(name, &policy->role_names));
    if (!name && !policy->default_role)
        return fail(err, ERROR_ROLE_DENIED, "role: none was given, and %s has no default_role; %s", policy->name,
                    SUGGEST("", &policy->role_names));
    plan->sandbox.role = name ? &policy->roles[index] : policy->default_role;
    plan->role_rule = name ? "request" : "default_role";
    return 0;
}

static const char *role_rule(struct plan *plan, const char *key)
{
    return arena_format(&plan->arena, "%s%s", plan->sandbox.role->settings.place, key);
}

static bool covers_image(const struct plan *plan, const struct names *entries, const char *reference)
{
    for (size_t i = 0; i < entries->count; i++)
        if (image_is_covered(plan->catalog, reference, entries->items[i]))
            return true;
    return false;
}

static int choose_image(struct plan *plan, struct error *err)
{
    const struct role *role = plan->sandbox.role;
    const char *wanted = plan->request->image;
    if (wanted && !image_is_covered(plan->catalog, wanted, role->image) && !covers_image(plan, &role->images, wanted))
        return fail(err, ERROR_IMAGE_DENIED, "image: the role %s may not use \"%.200s\"; use %s, or add it to %s",
                    role->name, wanted, role->image, role_rule(plan, "images"));
    plan->sandbox.image = wanted ? wanted : role->image;
    plan->sandbox.image_digest = catalog_resolve(plan->catalog, plan->sandbox.image);
    if (wanted)
        plan->image_rule = "request";
    else
        plan->image_rule = strcmp(role->image, HOST_IMAGE) == 0 ? "built-in" : role_rule(plan, "image");
    return 0;
}

/* Which accounts an image has is known only once it is open, so the rest is checked then. */
static int choose_user(struct plan *plan, struct error *err)
{
    const struct role *role = plan->sandbox.role;
    const char *wanted = plan->request->user;
    if (role->user == ROLE_USER_AGENT) {
        plan->user_rule = "built-in";
        if (wanted && strcmp(wanted, SANDBOX_USER) != 0 && strcmp(wanted, "1000") != 0)
            return fail(err, ERROR_USER_DENIED,
                        "user: the role %s runs only as " SANDBOX_USER ", not as %s; leave it out, or set %s",
                        role->name, wanted, role_rule(plan, "user"));
        return 0;
    }
    *(plan->request->in_session ? &plan->process.user : &plan->sandbox.user) = wanted;
    plan->user_rule = wanted ? "request" : role_rule(plan, "user");
    return 0;
}

static int choose_access(struct plan *plan, struct error *err)
{
    const struct request *request = plan->request;
    const struct role *role = plan->sandbox.role;
    plan->sandbox.network = request->has_network ? request->network : role->network;
    if (request->has_network)
        plan->network_rule = "request";
    else
        plan->network_rule = role->network.count ? role_rule(plan, "network") : "built-in";
    for (size_t i = 0; request->has_network && i < plan->sandbox.network.count; i++)
        if (!destination_is_within(&plan->sandbox.network.items[i], &role->network))
            return fail(err, ERROR_NETWORK_DENIED, "network: the role %s may not reach %.200s; add it to %s",
                        role->name, plan->sandbox.network.items[i].text, role_rule(plan, "network"));

    plan->sandbox.secrets = request->has_secrets ? request->secrets : role->secrets;
    if (request->has_secrets)
        plan->secrets_rule = "request";
    else
        plan->secrets_rule = role->secrets.count ? role_rule(plan, "secrets") : "built-in";
    for (size_t i = 0; i < plan->sandbox.secrets.count; i++)
        if (!names_contain(&role->secrets, plan->sandbox.secrets.items[i]))
            return fail(err, ERROR_SECRET_DENIED, "secrets: the role %s may not use \"%.100s\"; add it to %s",
                        role->name, plan->sandbox.secrets.items[i], role_rule(plan, "secrets"));

    for (size_t i = 0; i < role->secrets.count; i++) {
        const struct secret *secret = policy_find_secret(plan->sandbox.policy, role->secrets.items[i]);
        for (size_t j = 0; j < request->env.count; j++)
            if (strcmp(request->env.items[j].name, secret->variable) == 0)
                return fail(err, ERROR_SECRET_DENIED, "env: %s belongs to the secret \"%s\"; use another name",
                            secret->variable, secret->name);
        /* A secret replaces a language's or a built-in variable of the same name. */
        long same = names_contain(&plan->sandbox.secrets, secret->name)
                        ? plan_find_variable(&plan->process, secret->variable)
                        : -1;
        if (same >= 0) {
            plan->process.default_env_count -= (size_t)same < plan->process.default_env_count;
            memmove(plan->process.env.items + same, plan->process.env.items + same + 1,
                    (--plan->process.env.count - (size_t)same) * sizeof(char *));
        }
    }
    return 0;
}

static bool holds(enum condition condition, bool fact)
{
    return condition == CONDITION_ANY || (condition == CONDITION_TRUE) == fact;
}

static bool rule_applies(const struct escalation *rule, const struct plan *plan)
{
    bool named_secret = rule->secret_names.count == 0;
    for (size_t i = 0; i < rule->secret_names.count; i++)
        named_secret |= names_contain(&plan->sandbox.secrets, rule->secret_names.items[i]);
    return named_secret && holds(rule->network, plan->sandbox.network.count > 0) &&
           holds(rule->secrets, plan->sandbox.secrets.count > 0) &&
           (!rule->languages.count ||
            (plan->process.language && names_contain(&rule->languages, plan->process.language->name))) &&
           (!rule->images.count || covers_image(plan, &rule->images, plan->sandbox.image));
}

const struct settings *role_seccomp_settings(const struct policy *policy, const struct role *role)
{
    const struct settings *levels[] = {&role->settings, &role->tier->settings, &policy->settings};
    for (size_t i = 0; i < COUNT_OF(levels); i++)
        if (levels[i]->seccomp.set)
            return levels[i];
    return &policy->built_in;
}

static void add_seccomp(struct plan *plan, const struct settings *settings)
{
    const struct seccomp_choice *choice = &settings->seccomp;
    enum seccomp_base base = choice->set ? choice->base : SECCOMP_BASE_DEFAULT;
    if (base > plan->sandbox.seccomp.base)
        plan->sandbox.seccomp.base = base;
    if (choice->file && !names_contain(&plan->sandbox.seccomp.files, choice->file))
        names_add(&plan->arena, &plan->sandbox.seccomp.files, choice->file);
    plan->seccomp_rule = arena_format(&plan->arena, "%s%s%sseccomp", plan->seccomp_rule ? plan->seccomp_rule : "",
                                      plan->seccomp_rule ? " + " : "", settings->place);
}

static bool replaces(uint64_t value, uint64_t present, bool lowering)
{
    return value && (!present || (lowering && value < present));
}

/* Takes each limit from `settings` that the plan lacks so far or, when `lowering`, that is lower than the plan's. */
static void merge_limits(struct plan *plan, const struct settings *settings, bool lowering)
{
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++) {
        uint64_t value = settings->limits.value[key], max = settings->max_limits.value[key];
        if (replaces(value, plan->sandbox.limits.value[key], lowering)) {
            plan->sandbox.limits.value[key] = value;
            plan->limit_rules[key] = arena_format(&plan->arena, "%slimits.%s", settings->place, limit_name(key));
        }
        if (replaces(max, plan->max_limits.value[key], lowering)) {
            plan->max_limits.value[key] = max;
            plan->max_limit_rules[key] =
                arena_format(&plan->arena, "%smax_limits.%s", settings->place, limit_name(key));
        }
    }
}

/*
 * Every raise adds its tier's restrictions, even if a later raise goes higher. Otherwise a request could escape them by
 * asking for a higher tier.
 */
static void raise_tier(struct plan *plan, const struct tier *tier, const char *rule, uint64_t *applied)
{
    uint64_t bit = UINT64_C(1) << tier->rank;
    if (tier->rank <= plan->sandbox.role->tier->rank || (*applied & bit))
        return;
    *applied |= bit;
    merge_limits(plan, &tier->settings, true);
    if (tier->settings.seccomp.set)
        add_seccomp(plan, &tier->settings);
    if (tier->rank > plan->sandbox.tier->rank) {
        plan->sandbox.tier = tier;
        plan->tier_rule = rule;
    }
}

static int choose_tier(struct plan *plan, struct error *err)
{
    const struct policy *policy = plan->sandbox.policy;
    const struct role *role = plan->sandbox.role;
    plan->sandbox.tier = role->tier;
    plan->tier_rule = role_rule(plan, "tier");
    const struct settings *levels[] = {&role->settings, &role->tier->settings, &policy->settings, &policy->built_in};
    for (size_t i = 0; i < COUNT_OF(levels); i++)
        merge_limits(plan, levels[i], false);
    add_seccomp(plan, role_seccomp_settings(policy, role));

    uint64_t applied = 0;
    for (size_t i = 0; i < policy->escalation_count; i++)
        if (rule_applies(&policy->escalations[i], plan))
            raise_tier(plan, policy->escalations[i].tier, arena_format(&plan->arena, "escalate[%zu]", i), &applied);

    const char *wanted = plan->request->tier;
    if (!wanted)
        return 0;
    long rank = names_find(&policy->tier_names, wanted);
    if (rank < 0)
        return fail(err, ERROR_TIER_DENIED, "tier: there is no tier \"%.100s\" in %s; %s", wanted, policy->name,
                    SUGGEST(wanted, &policy->tier_names));
    if ((size_t)rank < role->tier->rank)
        return fail(err, ERROR_TIER_DENIED,
                    "tier: the role %s runs on %s or higher, and a request cannot lower that to %s", role->name,
                    role->tier->name, wanted);
    raise_tier(plan, &policy->tiers[rank], "request", &applied);
    return 0;
}

static int choose_limits(struct plan *plan, struct error *err)
{
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++) {
        uint64_t wanted = plan->request->limits.value[key], max = plan->max_limits.value[key];
        if (max && wanted > max)
            return fail(
                err, ERROR_LIMIT_DENIED,
                "limits.%s: %s is more than the role %s may have; ask for at most %s (%s), or allow more in the policy",
                limit_name(key), LIMIT_TEXT(key, wanted), plan->sandbox.role->name, LIMIT_TEXT(key, max),
                plan->max_limit_rules[key]);
        if (wanted) {
            plan->sandbox.limits.value[key] = wanted;
            plan->limit_rules[key] = "request";
        } else if (replaces(max, plan->sandbox.limits.value[key], true) ||
                   request_defaults_to_maximum(plan->request, key)) {
            /* A default from an outer level is lowered to the maximum of an inner one. */
            plan->sandbox.limits.value[key] = max;
            plan->limit_rules[key] = plan->max_limit_rules[key];
        }
    }
    plan->process.timeout_ms = plan->sandbox.limits.value[LIMIT_TIMEOUT];
    plan->process.output_bytes = plan->sandbox.limits.value[LIMIT_OUTPUT];
    return 0;
}

int plan_make(struct plan *plan, const struct policy *policy, const struct request *request, struct error *err)
{
    return plan_make_with_catalog(plan, policy, request, NULL, err);
}

int plan_make_with_catalog(struct plan *plan, const struct policy *policy, const struct request *request,
                           const struct image_catalog *catalog, struct error *err)
{
    *plan = (struct plan){.sandbox.policy = policy, .request = request, .catalog = catalog};
    if (request_check(request, err) < 0 || plan_program(plan, err) < 0 || choose_role(plan, err) < 0 ||
        plan_environment(plan, err) < 0 || choose_image(plan, err) < 0 || choose_user(plan, err) < 0 ||
        choose_access(plan, err) < 0 || choose_tier(plan, err) < 0 || choose_limits(plan, err) < 0)
        return -1;
    if (tier_is_remote(plan->sandbox.tier) && plan_fit_remote(plan, err) < 0)
        return -1;
    if (plan_needs_broker(&plan->sandbox) && plan->sandbox.seccomp.base == SECCOMP_BASE_STRICT)
        return fail(err, ERROR_NETWORK_DENIED,
                    "network: the strict filter (%s) forbids internet sockets; ask for no network and no route",
                    plan->seccomp_rule);
    return plan_check_files_fit(plan, 0, err);
}

void plan_free(struct plan *plan)
{
    arena_free(&plan->arena);
    *plan = (struct plan){0};
}

const char *plan_user(const struct plan *plan)
{
    if (plan->process.user)
        return plan->process.user;
    return plan->sandbox.user ? plan->sandbox.user : role_user_names[plan->sandbox.role->user];
}

const char *plan_directory(const struct process_plan *plan)
{
    if (plan->cwd)
        return plan->cwd;
    return plan->workdir ? plan->workdir : SANDBOX_WORKSPACE;
}

bool plan_needs_broker(const struct sandbox_plan *plan)
{
    bool has_route = false;
    for (size_t i = 0; i < plan->secrets.count; i++)
        has_route |= policy_find_secret(plan->policy, plan->secrets.items[i])->route != NULL;
    return has_route || plan->network.count;
}

long plan_find_variable(const struct process_plan *plan, const char *name)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < plan->env.count; i++)
        if (strncmp(plan->env.items[i], name, length) == 0 && plan->env.items[i][length] == '=')
            return (long)i;
    return -1;
}

void plan_write_mounts(struct json *json, const struct sandbox_plan *plan)
{
    json_list(json, "mounts");
    for (size_t i = 0; i < plan->role->mounts.count; i++) {
        json_object(json, NULL);
        json_string(json, "source", plan->role->mounts.items[i].source);
        json_string(json, "path", plan->role->mounts.items[i].path);
        json_object_end(json);
    }
    json_list_end(json);
}

struct names seccomp_plan_names(struct arena *arena, const struct seccomp_plan *seccomp)
{
    struct names names = {0};
    if (seccomp->base != SECCOMP_BASE_NONE)
        names_add(arena, &names, seccomp->base == SECCOMP_BASE_STRICT ? "strict" : "default");
    for (size_t i = 0; i < seccomp->files.count; i++)
        names_add(arena, &names, seccomp->files.items[i]);
    return names;
}
