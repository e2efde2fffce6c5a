#include "runtime/policy/policy_changes.h"

#include <fcntl.h>
#include <string.h>

#include "runtime/base/files.h"
#include "runtime/base/node_edit.h"
#include "runtime/policy/backend.h"
#include "runtime/policy/plan.h"
#include "runtime/policy/route_rules.h"

struct comparison {
    struct arena *arena;
    const struct policy *before, *after;
    const char *subject;
    struct policy_changes changes;
};

static void add_change(struct comparison *comparison, bool is_weaker, const char *text)
{
    *ARENA_PUSH(comparison->arena, comparison->changes.items, comparison->changes.count) =
        (struct policy_change){.subject = comparison->subject, .text = text, .is_weaker = is_weaker};
}

#define WEAKER(comparison, ...) add_change((comparison), true, arena_format((comparison)->arena, __VA_ARGS__))
#define CHANGED(comparison, ...) add_change((comparison), false, arena_format((comparison)->arena, __VA_ARGS__))

static bool same_text(const char *left, const char *right)
{
    return left && right ? strcmp(left, right) == 0 : left == right;
}

static bool same_tree(const struct node *left, const struct node *right)
{
    if (!left || !right)
        return left == right;
    if (left->kind < NODE_LIST && right->kind < NODE_LIST)
        return strcmp(left->text, right->text) == 0;
    if (left->kind != right->kind || left->count != right->count)
        return false;
    for (size_t i = 0; i < left->count; i++) {
        const struct member *member = &left->members[i];
        if (!same_tree(member->value, member->key ? node_get(right, member->key) : right->members[i].value))
            return false;
    }
    return true;
}

static struct names differing_keys(struct arena *arena, const struct node *before, const struct node *after)
{
    struct names keys = {0};
    for (size_t i = 0; after && i < after->count; i++)
        if (!same_tree(node_get(before, after->members[i].key), after->members[i].value))
            names_add(arena, &keys, after->members[i].key);
    for (size_t i = 0; before && i < before->count; i++)
        if (!node_get(after, before->members[i].key))
            names_add(arena, &keys, before->members[i].key);
    return keys;
}

static void add_differing_keys(struct comparison *comparison, const struct node *before, const struct node *after)
{
    struct names keys = differing_keys(comparison->arena, before, after);
    if (keys.count)
        CHANGED(comparison, "differs in %s", names_join(comparison->arena, &keys, ", "));
}

static bool contains_all(const struct names *all, const struct names *some)
{
    for (size_t i = 0; i < some->count; i++)
        if (!names_contain(all, some->items[i]))
            return false;
    return true;
}

/* Any class of a tier may get a job, so the weakest counts. NULL if the tier has none. */
static const struct runtime_class *weakest_class(const struct tier *tier)
{
    const struct runtime_class *weakest = NULL;
    for (size_t i = 0; i < tier->class_count; i++)
        if (!weakest || tier->classes[i]->backend->kernel < weakest->backend->kernel)
            weakest = tier->classes[i];
    return weakest;
}

static bool tier_is_weaker(const struct comparison *comparison, const struct tier *before, const struct tier *after)
{
    const struct runtime_class *was = weakest_class(before), *is = weakest_class(after);
    if (was && is && was->backend->kernel != is->backend->kernel)
        return is->backend->kernel < was->backend->kernel;
    return names_find(&comparison->after->tier_names, before->name) > (long)after->rank;
}

static const char *tier_text(struct arena *arena, const struct tier *tier)
{
    const struct runtime_class *class = weakest_class(tier);
    return class ? arena_format(arena, "%s (%s)", tier->name, class->backend->name) : tier->name;
}

static bool condition_covers(enum condition wider, enum condition narrower)
{
    return wider == CONDITION_ANY || wider == narrower;
}

static bool list_covers(const struct names *wider, const struct names *narrower)
{
    return !wider->count || (narrower->count && contains_all(wider, narrower));
}

static bool rule_covers(const struct escalation *wider, const struct escalation *narrower)
{
    enum condition secrets = narrower->secret_names.count ? CONDITION_TRUE : narrower->secrets;
    return condition_covers(wider->network, narrower->network) && condition_covers(wider->secrets, secrets) &&
           list_covers(&wider->secret_names, &narrower->secret_names) &&
           list_covers(&wider->languages, &narrower->languages) && list_covers(&wider->images, &narrower->images);
}

static bool rule_can_apply(const struct escalation *rule, const struct role *role)
{
    bool has_secret = rule->secret_names.count == 0;
    for (size_t i = 0; i < rule->secret_names.count; i++)
        has_secret |= names_contain(&role->secrets, rule->secret_names.items[i]);
    return has_secret && (rule->network != CONDITION_TRUE || role->network.count) &&
           (rule->secrets != CONDITION_TRUE || role->secrets.count);
}

static void compare_tiers(struct comparison *comparison, const struct role *before, const struct role *after)
{
    struct arena *arena = comparison->arena;
    if (tier_is_weaker(comparison, before->tier, after->tier))
        WEAKER(comparison, "tier goes from %s to %s", tier_text(arena, before->tier), tier_text(arena, after->tier));
    for (size_t i = 0; i < comparison->before->escalation_count; i++) {
        const struct escalation *rule = &comparison->before->escalations[i];
        const struct tier *tier = after->tier;
        if (rule->tier->rank <= before->tier->rank || !rule_can_apply(rule, after))
            continue;
        for (size_t j = 0; j < comparison->after->escalation_count; j++) {
            const struct escalation *other = &comparison->after->escalations[j];
            if (other->tier->rank > tier->rank && rule_covers(other, rule))
                tier = other->tier;
        }
        if (tier_is_weaker(comparison, rule->tier, tier))
            WEAKER(comparison, "jobs that escalate[%zu] raised to %s may run on %s", i, tier_text(arena, rule->tier),
                   tier_text(arena, tier));
    }
}

static uint64_t maximum_of(const struct policy *policy, const struct role *role, enum limit_key key)
{
    const struct settings *levels[] = {&role->settings, &role->tier->settings, &policy->settings, &policy->built_in};
    for (size_t i = 0; i < COUNT_OF(levels); i++)
        if (levels[i]->max_limits.value[key])
            return levels[i]->max_limits.value[key];
    return 0;
}

static void compare_limits(struct comparison *comparison, const struct role *before, const struct role *after)
{
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++) {
        uint64_t was = maximum_of(comparison->before, before, key), is = maximum_of(comparison->after, after, key);
        if (was && (!is || is > was))
            WEAKER(comparison, "max_limits.%s goes from %s to %s", limit_name(key), LIMIT_TEXT(key, was),
                   is ? LIMIT_TEXT(key, is) : "none");
    }
}

/* A profile that is not on this machine is known only by its path. */
static struct digest profile_digest(const char *path)
{
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct sha256_ctx hash;
    sha256_init(&hash);
    if (file < 0)
        digest_add_text(&hash, path);
    else
        digest_add_file(&hash, file);
    return digest_finish(&hash);
}

static void compare_filters(struct comparison *comparison, const struct role *before, const struct role *after)
{
    static const char *const bases[] = {"a profile alone", "default", "strict"};
    const struct seccomp_choice *was = &role_seccomp_settings(comparison->before, before)->seccomp;
    const struct seccomp_choice *is = &role_seccomp_settings(comparison->after, after)->seccomp;
    enum seccomp_base old_base = was->set ? was->base : SECCOMP_BASE_DEFAULT;
    enum seccomp_base new_base = is->set ? is->base : SECCOMP_BASE_DEFAULT;
    if (new_base < old_base)
        WEAKER(comparison, "seccomp goes from %s to %s", bases[old_base], bases[new_base]);
    if (was->file && !is->file)
        WEAKER(comparison, "seccomp loses the profile %s", was->file);
    else if (was->file && strcmp(profile_digest(was->file).hex, profile_digest(is->file).hex) != 0)
        WEAKER(comparison, "seccomp has another profile, which may allow more: %s", is->file);
}

static const char *pinned_address(struct arena *arena, const struct policy *policy, const struct destination *name)
{
    for (size_t i = 0; name->kind == DESTINATION_NAME && i < policy->egress.host_count; i++)
        if (strcmp(policy->egress.hosts[i].name.name, name->name) == 0)
            return arena_string(arena, HOST_TEXT(&policy->egress.hosts[i].address));
    return NULL;
}

static bool has_moved(struct comparison *comparison, const struct destination *name)
{
    return !same_text(pinned_address(comparison->arena, comparison->before, name),
                      pinned_address(comparison->arena, comparison->after, name));
}

/* An address in `hosts` may be a private one, which a name could not otherwise lead to. */
static void compare_network(struct comparison *comparison, const struct role *before, const struct role *after)
{
    const struct egress_settings *egress = &comparison->after->egress;
    for (size_t i = 0; i < after->network.count; i++) {
        const struct destination *to = &after->network.items[i];
        if (!destination_is_within(to, &before->network))
            WEAKER(comparison, "network gains %s", to->text);
        for (size_t j = 0; j < egress->host_count; j++) {
            const struct pinned_host *host = &egress->hosts[j];
            struct destination name = host->name, entry = *to;
            name.port = to->port;
            if (destination_is_within(&name, &(struct destinations){&entry, 1}) && has_moved(comparison, &name))
                WEAKER(comparison, "%s now leads to %s", name.name, HOST_TEXT(&host->address));
        }
    }
    if (after->network.count && comparison->before->egress.proxy.text && !egress->proxy.text)
        WEAKER(comparison, "its connections no longer go through a proxy");
}

static bool route_is_within(const struct route *after, const struct route *before)
{
    bool is_within =
        (!before->methods.count || (after->methods.count && contains_all(&before->methods, &after->methods))) &&
        (!before->paths.count || after->paths.count);
    for (size_t i = 0; i < after->paths.count; i++)
        is_within &= route_allows_path(before, after->paths.items[i]);
    return is_within;
}

static void compare_secret(struct comparison *comparison, const struct secret *before, const struct secret *after)
{
    if (!same_text(before->source.file, after->source.file) ||
        !same_text(before->source.variable, after->source.variable))
        WEAKER(comparison, "the secret %s has another source", after->name);
    if (before->is_masked && !after->is_masked)
        WEAKER(comparison, "the secret %s is no longer masked", after->name);
    if (before->route && !after->route)
        WEAKER(comparison, "jobs get the value of the secret %s instead of a route", after->name);
    if (!before->route || !after->route)
        return;
    if (strcmp(before->route->url.text, after->route->url.text) != 0 ||
        has_moved(comparison, &after->route->url.server))
        WEAKER(comparison, "the secret %s goes to another server or address: %s", after->name, after->route->url.text);
    if (!route_is_within(after->route, before->route))
        WEAKER(comparison, "the route of the secret %s allows more methods or paths", after->name);
}

static void compare_secrets(struct comparison *comparison, const struct role *before, const struct role *after)
{
    for (size_t i = 0; i < after->secrets.count; i++) {
        const char *name = after->secrets.items[i];
        if (names_contain(&before->secrets, name))
            compare_secret(comparison, policy_find_secret(comparison->before, name),
                           policy_find_secret(comparison->after, name));
        else
            WEAKER(comparison, "secrets gains %s", name);
    }
}

static void compare_files(struct comparison *comparison, const struct role *before, const struct role *after)
{
    for (size_t i = 0; i < after->mounts.count; i++) {
        bool had = false;
        for (size_t j = 0; j < before->mounts.count; j++)
            had |= strcmp(before->mounts.items[j].source, after->mounts.items[i].source) == 0;
        if (!had)
            WEAKER(comparison, "mounts gains %s", after->mounts.items[i].source);
    }
    for (size_t i = 0; i < after->images.count; i++)
        if (!names_contain(&before->images, after->images.items[i]) &&
            strcmp(after->images.items[i], before->image) != 0)
            WEAKER(comparison, "images gains %s", after->images.items[i]);
    if (after->writable_root && !before->writable_root)
        WEAKER(comparison, "its root becomes writable");
    if (after->shared_batches && !before->shared_batches)
        WEAKER(comparison, "the jobs of a batch may share a sandbox");
    if (before->workspace_in_memory && !after->workspace_in_memory)
        WEAKER(comparison, "its sessions' files go to disk");
}

static void compare_ports(struct comparison *comparison, const struct role *before, const struct role *after)
{
    if (before->ports.is_limited && !after->ports.is_limited)
        WEAKER(comparison, "ports allows any");
    for (size_t i = 0; i < after->ports.count; i++)
        if (role_check_port(before, after->ports.items[i], &(struct error){0}) < 0)
            WEAKER(comparison, "ports gains %u", after->ports.items[i]);
}

static void compare_oversight(struct comparison *comparison, const struct role *before, const struct role *after)
{
    struct arena *arena = comparison->arena;
    const char *was = names_join(arena, &before->approval.command, " ");
    const char *is = names_join(arena, &after->approval.command, " ");
    if (before->needs_approval && !after->needs_approval)
        WEAKER(comparison, "it no longer needs approval");
    else if (before->needs_approval && strcmp(was, is) != 0)
        WEAKER(comparison, "it has another approver, which may allow more: %s", *is ? is : "terminal");
    if (before->keep_code && !after->keep_code)
        WEAKER(comparison, "its code is no longer kept");
    if (before->keep_output && !after->keep_output)
        WEAKER(comparison, "its output is no longer kept");
}

static void compare_role(struct comparison *comparison, const struct role *before, const struct role *after)
{
    compare_tiers(comparison, before, after);
    compare_limits(comparison, before, after);
    compare_filters(comparison, before, after);
    compare_network(comparison, before, after);
    compare_secrets(comparison, before, after);
    compare_files(comparison, before, after);
    compare_ports(comparison, before, after);
    compare_oversight(comparison, before, after);
    if (after->user > before->user)
        WEAKER(comparison, "user goes from %s to %s", role_user_names[before->user], role_user_names[after->user]);
    add_differing_keys(comparison, node_find(comparison->before->tree, KEYS("roles", before->name)),
                       node_find(comparison->after->tree, KEYS("roles", after->name)));
}

static void compare_roles(struct comparison *comparison)
{
    const struct policy *before = comparison->before, *after = comparison->after;
    for (size_t i = 0; i < after->role_names.count; i++) {
        long index = names_find(&before->role_names, after->roles[i].name);
        comparison->subject = arena_format(comparison->arena, "roles.%s", after->roles[i].name);
        if (index < 0)
            CHANGED(comparison, "is new, on %s", tier_text(comparison->arena, after->roles[i].tier));
        else
            compare_role(comparison, &before->roles[index], &after->roles[i]);
    }
    for (size_t i = 0; i < before->role_names.count; i++) {
        comparison->subject = arena_format(comparison->arena, "roles.%s", before->roles[i].name);
        if (!names_contain(&after->role_names, before->roles[i].name))
            CHANGED(comparison, "is removed");
    }
    comparison->subject = "default_role";
    if (after->default_role && !before->default_role)
        WEAKER(comparison, "a request that names no role now gets %s", after->default_role->name);
    else if (after->default_role && strcmp(before->default_role->name, after->default_role->name) != 0 &&
             tier_is_weaker(comparison, before->default_role->tier, after->default_role->tier))
        WEAKER(comparison, "%s is on a weaker tier than %s", after->default_role->name, before->default_role->name);
}

static long find_caller(const struct policy *policy, const char *name)
{
    for (size_t i = 0; i < policy->server.caller_count; i++)
        if (strcmp(policy->server.callers[i].name, name) == 0)
            return (long)i;
    return -1;
}

static const struct node *caller_tree(const struct policy *policy, size_t index)
{
    return node_get(policy->tree, "callers")->members[index].value;
}

/* `whole` is what the server has of it, or 0 if the policy does not say, and so the default is not known. */
static void compare_quota(struct comparison *comparison, const char *name, enum limit_key unit, uint64_t was,
                          uint64_t is, uint64_t whole)
{
    if (was && !is)
        WEAKER(comparison, "loses its quota.%s of %s", name, LIMIT_TEXT(unit, was));
    else if (was && is > was)
        WEAKER(comparison, "quota.%s goes from %s to %s", name, LIMIT_TEXT(unit, was), LIMIT_TEXT(unit, is));
    else if (!was && whole && server_is_shared(&comparison->before->server) && is > default_quota(whole))
        WEAKER(comparison, "quota.%s of %s is above the default", name, LIMIT_TEXT(unit, is));
}

static void compare_quotas(struct comparison *comparison, const struct quota *was, const struct quota *is)
{
    const struct server_settings *server = &comparison->before->server;
    compare_quota(comparison, "concurrency", LIMIT_PIDS, was->concurrency, is->concurrency, server->concurrency);
    compare_quota(comparison, "memory", LIMIT_MEMORY, was->memory_bytes, is->memory_bytes, server->memory_bytes);
    compare_quota(comparison, "sessions", LIMIT_PIDS, was->sessions, is->sessions, 0);
    compare_quota(comparison, "storage", LIMIT_DISK, was->storage_bytes, is->storage_bytes, 0);
}

static void compare_callers(struct comparison *comparison)
{
    const struct policy *before = comparison->before, *after = comparison->after;
    for (size_t i = 0; i < after->server.caller_count; i++) {
        const struct caller *is = &after->server.callers[i];
        long index = find_caller(before, is->name);
        const struct caller *was = index < 0 ? &(const struct caller){0} : &before->server.callers[index];
        comparison->subject = arena_format(comparison->arena, "callers.%s", is->name);
        for (size_t j = 0; j < is->roles.count; j++)
            if (!names_contain(&was->roles, is->roles.items[j]))
                WEAKER(comparison, "gains the role %s", is->roles.items[j]);
        if (is->is_admin && !was->is_admin)
            WEAKER(comparison, "becomes an admin, who may end and delete every caller's work");
        else if (is->sees_all_metrics && !was->sees_all_metrics)
            WEAKER(comparison, "may read every caller's metrics");
        compare_quotas(comparison, &was->quota, &is->quota);
        if (index < 0)
            CHANGED(comparison, "is new");
        else
            add_differing_keys(comparison, caller_tree(before, (size_t)index), caller_tree(after, i));
    }
    for (size_t i = 0; i < before->server.caller_count; i++) {
        comparison->subject = arena_format(comparison->arena, "callers.%s", before->server.callers[i].name);
        if (find_caller(after, before->server.callers[i].name) < 0)
            CHANGED(comparison, "is removed");
    }
}

static void compare_age(struct comparison *comparison, const char *subject, uint64_t was, uint64_t is)
{
    comparison->subject = subject;
    if (is && (!was || is < was))
        WEAKER(comparison, "what is older than %s gets deleted", LIMIT_TEXT(LIMIT_TIMEOUT, is));
}

static void compare_other_sections(struct comparison *comparison)
{
    struct names sections = differing_keys(comparison->arena, comparison->before->tree, comparison->after->tree);
    for (size_t i = 0; i < sections.count; i++) {
        const char *name = comparison->subject = sections.items[i];
        const struct node *before = node_get(comparison->before->tree, name),
                          *after = node_get(comparison->after->tree, name);
        if (strcmp(name, "roles") == 0 || strcmp(name, "callers") == 0)
            continue;
        if ((!before || before->kind == NODE_MAP) && (!after || after->kind == NODE_MAP))
            add_differing_keys(comparison, before, after);
        else
            CHANGED(comparison, "differs");
    }
}

struct policy_changes policy_compare(struct arena *arena, const struct policy *before, const struct policy *after)
{
    struct comparison comparison = {.arena = arena, .before = before, .after = after};
    compare_roles(&comparison);
    compare_callers(&comparison);
    compare_age(&comparison, "server.retention.audit", before->server.retention.audit_ms,
                after->server.retention.audit_ms);
    compare_age(&comparison, "server.retention.kept", before->server.retention.kept_ms,
                after->server.retention.kept_ms);
    compare_other_sections(&comparison);
    return comparison.changes;
}
