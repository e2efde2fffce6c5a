#include "runtime/policy/named_files.h"

#include "runtime/base/trust.h"

static void add(struct arena *arena, struct named_files *files, const char *path, const char *section, const char *name,
                const char *key)
{
    if (path && path[0] == '/')
        *ARENA_PUSH(arena, files->items, files->count) =
            (struct named_file){arena_format(arena, "%s%s%s", section, name, key), path};
}

static void add_profile(struct arena *arena, struct named_files *files, const struct settings *settings)
{
    add(arena, files, settings->seccomp.file, settings->place, "", "seccomp");
}

struct named_files policy_named_files(struct arena *arena, const struct policy *policy)
{
    struct named_files files = {0};
    add_profile(arena, &files, &policy->settings);
    for (size_t i = 0; i < policy->class_names.count; i++) {
        add(arena, &files, policy->classes[i].path, "runtime_classes.", policy->classes[i].name, ".path");
        add(arena, &files, policy->classes[i].config, "runtime_classes.", policy->classes[i].name, ".config");
        add(arena, &files, policy->classes[i].cluster.kubeconfig, "runtime_classes.", policy->classes[i].name,
            ".kubeconfig");
    }
    add(arena, &files, policy->server.token_review.kubeconfig, "server.", "token_review", ".kubeconfig");
    for (size_t i = 0; i < policy->tier_names.count; i++)
        add_profile(arena, &files, &policy->tiers[i].settings);
    for (size_t i = 0; i < policy->role_names.count; i++) {
        const struct role *role = &policy->roles[i];
        add_profile(arena, &files, &role->settings);
        if (role->approval.command.count)
            add(arena, &files, role->approval.command.items[0], "roles.", role->name, ".approval.command");
    }
    for (size_t i = 0; i < policy->secret_names.count; i++)
        if (policy->secrets[i].route)
            add(arena, &files, policy->secrets[i].route->ca_file, "secrets.", policy->secrets[i].name,
                ".route.ca_file");
    return files;
}

int policy_check_named_files(const struct policy *policy, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct named_files files = policy_named_files(&arena, policy);
    for (size_t i = 0; i < files.count; i++)
        if (check_not_writable_by_others(files.items[i].path, err) < 0)
            return fail_as(err, ERROR_INVALID_POLICY, "%s: %s", policy->name, files.items[i].key);
    return 0;
}
