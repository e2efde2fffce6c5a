/* `runtier policy check` and `runtier policy show`. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "backends/table.h"
#include "bundles/image.h"
#include "cmd/runtier/policy_diff.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/text.h"
#include "runtime/base/trust.h"
#include "runtime/base/yaml.h"
#include "runtime/policy/exposure.h"
#include "runtime/policy/named_files.h"
#include "seccomp/filter.h"
#include "server/planning/request_head.h"

struct review {
    struct arena arena;
    const struct policy *policy;
    struct names warnings, profiles_seen;
};

static int review_profile(struct review *review, const struct settings *settings, struct error *err)
{
    const char *file = settings->seccomp.file;
    const char *identity = file ? arena_format(&review->arena, "%d%s", settings->seccomp.base, file) : NULL;
    if (!file || names_contain(&review->profiles_seen, identity))
        return 0;
    names_add(&review->arena, &review->profiles_seen, identity);
    struct seccomp_plan plan = {settings->seccomp.base, {&file, 1}};
    if (filter_review(&review->arena, &plan, &review->warnings, err) < 0)
        return fail_within(err, "%s, line %u: %sseccomp", settings->seccomp.written_in, settings->seccomp.line,
                           settings->place);
    return 0;
}

/* These are only warnings, since the policy may be for another machine. */
static void review_files(struct review *review)
{
    struct arena *arena = &review->arena;
    const struct policy *policy = review->policy;
    struct named_files files = policy_named_files(arena, policy);
    struct error err;
    for (size_t i = 0; i < policy->secret_names.count; i++)
        if (policy->secrets[i].source.file)
            *ARENA_PUSH(arena, files.items, files.count) = (struct named_file){
                arena_format(arena, "secrets.%s.file", policy->secrets[i].name), policy->secrets[i].source.file};
    for (const struct named_file *file = files.items; file && file < files.items + files.count; file++) {
        if (access(file->path, F_OK) < 0 && errno == ENOENT)
            names_add(arena, &review->warnings, arena_format(arena, "%s: there is no %s here", file->key, file->path));
        else if (check_not_writable_by_others(file->path, &err) < 0)
            names_add(arena, &review->warnings, arena_format(arena, "%s: %s", file->key, err.message));
    }
}

/* What a Pod cannot give is refused only when a job is planned. */
static void review_remote_role(struct review *review, const struct role *role)
{
    const struct request request = {.role = role->name, .argv = names_of(KEYS("true")), .has_argv = true};
    CLEANUP(plan_free) struct plan plan = {0};
    struct error err;
    if (tier_is_remote(role->tier) && plan_make(&plan, review->policy, &request, &err) < 0)
        names_add(&review->arena, &review->warnings,
                  arena_format(&review->arena, "the role %s cannot run: %s", role->name, err.message));
}

static void review_images(struct review *review, const char *state_path)
{
    const struct policy *policy = review->policy;
    const struct image_catalog *catalog = image_catalog_load(&review->arena, state_path);
    for (const struct role *role = policy->roles; role < policy->roles + policy->role_names.count; role++) {
        CLEANUP(request_head_free) struct request_head head;
        struct error err;
        request_head_of_role(&head, role->name, NULL);
        if (strcmp(role->image, HOST_IMAGE) != 0 && !tier_is_remote(role->tier) &&
            plan_make_with_catalog(&head.plan, policy, &head.request, catalog, &err) == 0 &&
            image_check_available(state_path, &head.plan.sandbox, &err) < 0)
            names_add(&review->arena, &review->warnings,
                      arena_format(&review->arena, "the role %s cannot run here: %s", role->name, err.message));
    }
}

static int review_policy(struct review *review, const char *state_path, struct error *err)
{
    const struct policy *policy = review->policy;
    struct arena *arena = &review->arena;
    struct mount_table mounts;
    for (size_t i = 0; i < policy->warnings.count; i++)
        names_add(arena, &review->warnings, policy->warnings.items[i]);
    review_files(review);
    review_images(review, state_path);
    if (policy->role_names.count == 0)
        names_add(arena, &review->warnings, "there are no roles, so every request is denied");
    if (mount_table_read(arena, &mounts, err) < 0 || review_profile(review, &policy->settings, err) < 0 ||
        exposure_check(policy, &(struct role){0}, state_path, &mounts, err) < 0)
        return -1;
    for (size_t i = 0; i < policy->tier_names.count; i++)
        if (review_profile(review, &policy->tiers[i].settings, err) < 0)
            return -1;

    for (size_t i = 0; i < policy->role_names.count; i++) {
        const struct role *role = &policy->roles[i];
        if (review_profile(review, &role->settings, err) < 0)
            return -1;
        review_remote_role(review, role);
        if (role->tier->class_count == 0)
            names_add(arena, &review->warnings,
                      arena_format(arena,
                                   "the role %s cannot run: runtime_classes defines none of the classes of the "
                                   "built-in tier %s",
                                   role->name, role->tier->name));
        if (role->mounts.count == 0 || exposure_check(policy, role, state_path, &mounts, err) == 0)
            continue;
        /*
         * A mount's source that is missing here may exist on the machine that the policy is for, so that is only a
         * warning.
         */
        if (err->code == ERROR_PATH_EXPOSED)
            return -1;
        names_add(arena, &review->warnings, arena_string(arena, err->message));
    }
    return 0;
}

static int check(const struct invocation *invocation, const struct policy *policy)
{
    struct review review = {.policy = policy};
    struct error err;
    int exit_code = 0;
    if (review_policy(&review, option_state_path(invocation), &err) < 0) {
        exit_code = report_failure(invocation, &err, EXIT_CHECK_FAILED);
    } else if (wants_json(invocation)) {
        struct json json = report_begin();
        json_bool(&json, "ok", true);
        json_string(&json, "policy", policy->path);
        json_string(&json, "policy_sha256", policy->digest.hex);
        json_list(&json, "files");
        for (size_t i = 0; policy->path && i < policy->file_count; i++)
            json_string(&json, NULL, policy->files[i].path);
        json_list_end(&json);
        json_strings(&json, "roles", &policy->role_names);
        json_strings(&json, "warnings", &review.warnings);
        report_end(&json);
    } else {
        for (size_t i = 0; i < review.warnings.count; i++)
            say("warning: %s", review.warnings.items[i]);
        printf("%s is valid; roles: %zu, warnings: %zu\n", PRINTABLE(policy->name), policy->role_names.count,
               review.warnings.count);
    }
    arena_free(&review.arena);
    return exit_code;
}

/* A default that a lower maximum overrides is left out, since stating it would contradict that maximum. */
static const struct node *limits_in_force(struct arena *arena, const struct limits *own, const struct limits *built_in,
                                          const struct limits *own_maxima)
{
    struct node *map = arena_alloc(arena, 1, sizeof(*map));
    *map = (struct node){.kind = NODE_MAP, .height = 1};
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++) {
        uint64_t value = own->value[key] ? own->value[key] : built_in->value[key];
        if (!value || (own_maxima->value[key] && value > own_maxima->value[key]))
            continue;
        const char *text = arena_string(arena, LIMIT_TEXT(key, value));
        struct node *scalar = arena_alloc(arena, 1, sizeof(*scalar));
        *scalar = (struct node){
            .kind = text[strspn(text, "0123456789")] ? NODE_STRING : NODE_NUMBER, .text = text, .length = strlen(text)};
        *ARENA_PUSH(arena, map->members, map->count) =
            (struct member){.key = limit_name(key), .line = 0, .value = scalar};
    }
    return map;
}

static int show(const struct invocation *invocation, const struct policy *policy)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct settings *own = &policy->settings, *built_in = &policy->built_in;
    const struct member leading[] = {
        {"version", 0, node_get(policy->tree, "version")},
        {"runtime_classes", 0, node_get(policy->tree, "runtime_classes")},
        {"tiers", 0, node_get(policy->tree, "tiers")},
        {"limits", 0, limits_in_force(&arena, &own->limits, &built_in->limits, &own->max_limits)},
        {"max_limits", 0, limits_in_force(&arena, &own->max_limits, &built_in->max_limits, &own->max_limits)},
    };
    struct node whole = {.kind = NODE_MAP, .height = policy->tree->height};
    for (size_t i = 0; i < COUNT_OF(leading) + policy->tree->count; i++) {
        struct member member = i < COUNT_OF(leading) ? leading[i] : policy->tree->members[i - COUNT_OF(leading)];
        if (!node_get(&whole, member.key))
            *ARENA_PUSH(&arena, whole.members, whole.count) = member;
    }
    if (wants_json(invocation)) {
        struct json json = json_to_stream(stdout, JSON_INDENTED);
        json_node(&json, NULL, &whole);
        json_finish(&json);
    } else {
        printf("# From %s\n", PRINTABLE(policy->name));
        yaml_print(stdout, &whole);
    }
    return 0;
}

int verb_policy(struct invocation *invocation)
{
    enum { CHECK, SHOW, DIFF };
    CLEANUP(policy_free) struct policy policy = {0};
    struct error err;
    bool compares = invocation->operands.count && strcmp(invocation->operands.items[0], "diff") == 0;
    int action = choose_action(invocation, KEYS("check", "show", "diff"), compares ? 2 : 1, &err);
    if (action < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    if (action == DIFF)
        return policy_diff(invocation);
    static const enum option diff_flags[] = {OPTION_SOCKET, OPTION_URL, OPTION_FAIL_IF_WORSE};
    for (const enum option *flag = diff_flags; flag < diff_flags + COUNT_OF(diff_flags); flag++) {
        if (option_value(invocation, *flag)) {
            error_set(&err, ERROR_INVALID_REQUEST, "%s is only for `policy diff`", option_flag(*flag));
            return report_failure(invocation, &err, EXIT_CANNOT_RUN);
        }
    }
    const char *path = invocation->operands.count > 1 ? invocation->operands.items[1] : option_policy_path(invocation);
    if (policy_load(&policy, path, backend_table, &err) < 0)
        return report_failure(invocation, &err, action == CHECK && policy.name ? EXIT_CHECK_FAILED : EXIT_CANNOT_RUN);
    return (action == CHECK ? check : show)(invocation, &policy);
}
