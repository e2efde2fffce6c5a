#include "server/protocol/grant.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "bundles/image.h"
#include "runtime/base/files.h"
#include "runtime/policy/exposure.h"

static const char *copy_text(struct arena *arena, const char *text)
{
    return text ? arena_string(arena, text) : NULL;
}

/* By its contents, since the file may be edited or moved. */
static struct digest profile_digest(const char *path)
{
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
    struct sha256_ctx hash;
    sha256_init(&hash);
    digest_add_file(&hash, file);
    return digest_finish(&hash);
}

static void copy_access(struct grant *grant, const struct plan *plan)
{
    struct arena *arena = &grant->arena;
    for (size_t i = 0; i < plan->sandbox.network.count; i++) {
        struct destination *copy = ARENA_PUSH(arena, grant->network.items, grant->network.count);
        *copy = plan->sandbox.network.items[i];
        copy->text = copy_text(arena, copy->text);
        copy->name = copy_text(arena, copy->name);
    }
    for (size_t i = 0; i < plan->sandbox.secrets.count; i++) {
        const char *name = copy_text(arena, plan->sandbox.secrets.items[i]);
        names_add(arena, &grant->secrets, name);
        if (policy_find_secret(plan->sandbox.policy, name)->route)
            names_add(arena, &grant->routes, name);
    }
    for (size_t i = 0; i < plan->sandbox.role->mounts.count; i++) {
        const struct host_mount *mount = &plan->sandbox.role->mounts.items[i];
        *ARENA_PUSH(arena, grant->mounts.items, grant->mounts.count) =
            (struct host_mount){.source = copy_text(arena, mount->source), .path = copy_text(arena, mount->path)};
    }
}

void grant_make(struct grant *grant, const struct outline *outline)
{
    const struct plan *plan = &outline->plan;
    struct arena *arena = &grant->arena;
    *grant = (struct grant){
        .image_digest = plan->sandbox.image_digest,
        .limits = plan->sandbox.limits,
        .writable_root = plan->sandbox.role->writable_root,
        .keeps_variables = outline->keeps_variables,
        .seccomp_base = plan->sandbox.seccomp.base,
    };
    grant->name = copy_text(arena, outline->session_name);
    grant->role = copy_text(arena, plan->sandbox.role->name);
    grant->tier = copy_text(arena, plan->sandbox.tier->name);
    grant->image = copy_text(arena, plan->sandbox.image);
    grant->limits.value[LIMIT_TIMEOUT] = outline->request.limits.value[LIMIT_TIMEOUT];
    grant->limits.value[LIMIT_OUTPUT] = outline->request.limits.value[LIMIT_OUTPUT];
    copy_access(grant, plan);
    for (size_t i = 0; grant->keeps_variables && i < plan->sandbox.seccomp.files.count; i++)
        names_add(arena, &grant->profile_digests,
                  copy_text(arena, profile_digest(plan->sandbox.seccomp.files.items[i]).hex));
}

void grant_free(struct grant *grant)
{
    arena_free(&grant->arena);
    *grant = (struct grant){0};
}

struct digest runtime_digest(const struct runtime_class *class)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    digest_add_text(&hash, class->backend->name);
    digest_add_text(&hash, class->path ? class->path : "");
    digest_add_text(&hash, class->config ? class->config : "");
    for (size_t i = 0; i < class->args.count; i++)
        digest_add_text(&hash, class->args.items[i]);
    return digest_finish(&hash);
}

int grant_plan(const struct grant *grant, const struct engine *engine, struct plan *plan, const struct policy *policy,
               const struct request *request, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct image_catalog *stored = image_catalog_load(&arena, engine->state_path);
    const struct named_image *now = catalog_find(stored, grant->image);
    bool has_moved = grant->image_digest.hex[0] && (!now || strcmp(now->digest.hex, grant->image_digest.hex) != 0);
    struct image_catalog catalog = {0};
    for (size_t i = 0; stored && i < stored->count; i++)
        if (!has_moved || &stored->items[i] != now)
            *ARENA_PUSH(&arena, catalog.items, catalog.count) = stored->items[i];
    /* The name in front of a digest is the caller's own label, which must not come to match a policy's pattern. */
    if (has_moved && !image_reference_digest(grant->image, &(struct digest){0}))
        *ARENA_PUSH(&arena, catalog.items, catalog.count) =
            (struct named_image){.name = grant->image, .digest = grant->image_digest};
    int outcome = plan_make_among(plan, policy, request, &catalog, err);
    plan->catalog = NULL;
    plan->sandbox.image_digest = grant->image_digest;
    return outcome;
}

/* The tier of the same name if it will do, else the lowest that has the session's runtime. */
static const struct tier *find_tier(const struct grant *grant, const struct policy *policy, const struct tier *lowest)
{
    const struct tier *found = NULL;
    for (const struct tier *tier = lowest; tier < policy->tiers + policy->tier_names.count; tier++)
        for (size_t i = 0; i < tier->class_count; i++)
            if (strcmp(runtime_digest(tier->classes[i]).hex, grant->runtime.hex) == 0 &&
                (!found || strcmp(tier->name, grant->tier) == 0))
                found = tier;
    return found;
}

static bool has_mount(const struct role *role, const struct host_mount *mount)
{
    for (size_t i = 0; i < role->mounts.count; i++)
        if (strcmp(role->mounts.items[i].source, mount->source) == 0 &&
            strcmp(role->mounts.items[i].path, mount->path) == 0)
            return true;
    return false;
}

static bool filter_is_enough(const struct grant *grant, const struct seccomp_plan *wanted)
{
    for (size_t i = 0; i < wanted->files.count; i++)
        if (!names_contain(&grant->profile_digests, profile_digest(wanted->files.items[i]).hex))
            return false;
    return wanted->base <= grant->seccomp_base;
}

/* What a request cannot ask for, and so what making a plan has not checked. */
static int check_the_rest(const struct grant *grant, const struct plan *plan, struct error *err)
{
    const struct role *role = plan->sandbox.role;
    if (role->needs_approval)
        return fail(err, ERROR_ROLE_DENIED, "role: %s needs approval, so it has no sessions", role->name);
    if (grant->writable_root && !role->writable_root)
        return fail(err, ERROR_ROLE_DENIED, "writable_root: the role %s has none", role->name);
    for (size_t i = 0; i < grant->mounts.count; i++)
        if (!has_mount(role, &grant->mounts.items[i]))
            return fail(err, ERROR_ROLE_DENIED, "mounts: the role %s does not have what is mounted at %.300s",
                        role->name, grant->mounts.items[i].path);
    for (size_t i = 0; i < grant->secrets.count; i++) {
        const struct secret *secret = policy_find_secret(plan->sandbox.policy, grant->secrets.items[i]);
        if (names_contain(&grant->routes, secret->name) != (secret->route != NULL))
            return fail(err, ERROR_SECRET_DENIED, "secrets: \"%s\" %s a route", secret->name,
                        secret->route ? "has become" : "is no longer");
    }
    if (grant->keeps_variables && !filter_is_enough(grant, &plan->sandbox.seccomp))
        return fail(err, ERROR_ROLE_DENIED, "seccomp: its interpreter cannot take the new filter");
    return 0;
}

static void make_request(const struct grant *grant, struct outline *outline)
{
    struct request *request = &outline->request;
    outline_of_role(outline, grant->role, grant->keeps_variables ? PYTHON_LANGUAGE : NULL);
    outline->session_name = grant->name;
    outline->keeps_variables = grant->keeps_variables;
    request->image = grant->image;
    request->limits = grant->limits;
    request->limits.value[LIMIT_TIMEOUT] = request->limits.value[LIMIT_OUTPUT] = 0;
    request->network = grant->network;
    request->secrets = grant->secrets;
    request->has_network = request->has_secrets = true;
}

/* These are only defaults for the session's jobs, so a lower maximum lowers them. */
static void keep_chosen_limit(const struct grant *grant, struct plan *plan, enum limit_key key)
{
    if (grant->limits.value[key])
        plan->sandbox.limits.value[key] = MIN(grant->limits.value[key], plan->max_limits.value[key]);
}

int grant_review(const struct grant *grant, const struct engine *engine, const struct policy *policy,
                 struct outline *outline, struct error *err)
{
    struct plan *plan = &outline->plan;
    make_request(grant, outline);
    /* The plan's own refusal would list other callers' roles. */
    if (!names_contain(&policy->role_names, grant->role))
        return fail(err, ERROR_ROLE_DENIED, "role: there is no role %s", grant->role);
    if (grant_plan(grant, engine, plan, policy, &outline->request, err) < 0)
        return -1;
    const struct tier *tier = find_tier(grant, policy, plan->sandbox.tier);
    if (!tier)
        return fail(err, ERROR_TIER_DENIED,
                    "tier: it needs %s or higher, and no such tier has the runtime that it is on",
                    plan->sandbox.tier->name);
    outline->request.tier = tier->name;
    plan_free(plan);
    if (grant_plan(grant, engine, plan, policy, &outline->request, err) < 0 || check_the_rest(grant, plan, err) < 0)
        return -1;
    keep_chosen_limit(grant, plan, LIMIT_TIMEOUT);
    keep_chosen_limit(grant, plan, LIMIT_OUTPUT);

    /* Descriptions and audit records must say what the sandbox has, which may be less than its role now gives. */
    struct role *role = arena_alloc(&plan->arena, 1, sizeof(*role));
    *role = *plan->sandbox.role;
    role->mounts = grant->mounts;
    role->writable_root = grant->writable_root;
    plan->sandbox.role = role;
    /* A session ends only for what it could see, and not because a source has gone from the host. */
    return exposure_check(policy, role, engine->state_path, &engine->mounts, err) < 0 && err->code == ERROR_PATH_EXPOSED
               ? -1
               : 0;
}
