#include "runtime/policy/policy.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/path.h"
#include "runtime/base/trust.h"
#include "runtime/base/yaml.h"
#include "runtime/policy/named_files.h"
#include "runtime/policy/policy_sections.h"

#define SYSTEM_POLICY "/etc/runtier/policy.yaml"

enum { POLICY_VERSION = 1 };

static const char BUILT_IN[] = "version: 1\n"
                               "runtime_classes:\n"
                               "  runc: {backend: runc}\n"
                               "  crun: {backend: crun}\n"
                               "  gvisor: {backend: runsc}\n"
                               "  kata: {backend: kata}\n"
                               "tiers:\n"
                               "  - {name: container, runtime_classes: [runc, crun]}\n"
                               "  - {name: hardened, runtime_classes: [gvisor]}\n"
                               "  - {name: vm, runtime_classes: [kata]}\n"
                               "limits: {timeout: 60s, memory: 512Mi, cpus: 1, pids: 128, disk: 256Mi, output: 1Mi}\n"
                               "max_limits: {timeout: 1h, memory: 4Gi, cpus: 4, pids: 1024, disk: 2Gi, output: 64Mi}\n"
                               "languages:\n"
                               "  python: {command: [python3], extension: py, aliases: [py, python3]}\n"
                               "  bash: {command: [bash], extension: sh, aliases: [shell]}\n"
                               "  sh: {command: [sh], extension: sh}\n"
                               "  javascript: {command: [node], extension: js, aliases: [js, node]}\n"
                               "roles:\n"
                               "  planner: {tier: container}\n"
                               "  coder: {tier: hardened}\n"
                               "  untrusted: {tier: vm}\n"
                               "default_role: coder\n";

static int parse_tree(struct policy *policy, struct buffer *text, const struct node **tree, struct error *err)
{
    unsigned line;
    /* JSON is tried first, because libyaml mishandles JSON's surrogate pairs and long keys. */
    if (json_parse(&policy->arena, text, tree, err) == 0 && (*tree)->kind == NODE_MAP)
        return 0;
    if (yaml_parse(&policy->arena, text, tree, &line, err) < 0)
        return line ? fail_as(err, ERROR_INVALID_POLICY, "%s, line %u", policy->name, line)
                    : fail_as(err, ERROR_INVALID_POLICY, "%s", policy->name);
    if (!*tree || (*tree)->kind != NODE_MAP)
        return fail(err, ERROR_INVALID_POLICY,
                    "%s: a policy is a mapping that starts with \"version: 1\"; `runtier policy show` prints one",
                    policy->name);
    return 0;
}

/* Returns the file's own entries, followed by the built-in ones among `inherited` that the file leaves out. */
static const struct node *with_built_in_defaults(struct arena *arena, const struct node *own,
                                                 const struct node *built_in, const char *const *inherited)
{
    struct node *merged = arena_alloc(arena, 1, sizeof(*merged));
    *merged = (struct node){.kind = NODE_MAP, .height = own->height + 1};
    for (size_t i = 0; i < own->count; i++)
        if (own->members[i].value->kind != NODE_NULL)
            *ARENA_PUSH(arena, merged->members, merged->count) = own->members[i];
    for (; *inherited; inherited++)
        if (!node_get(merged, *inherited))
            *ARENA_PUSH(arena, merged->members, merged->count) =
                (struct member){.key = *inherited, .line = 0, .value = node_get(built_in, *inherited)};
    return merged;
}

static int read_version(const struct field *field, struct error *err)
{
    uint64_t version = POLICY_VERSION;
    if (field_unsigned(field, UINT32_MAX, &version, err) < 0)
        return -1;
    if (version != POLICY_VERSION)
        return field_fail(field, err, "this runtier reads version %d; upgrade it, or write \"version: %d\"",
                          POLICY_VERSION, POLICY_VERSION);
    return 0;
}

static int read_sections(struct policy *policy, const struct field *root, const struct field *built_in,
                         const struct backend *const *backends, struct error *err)
{
    size_t default_role = SIZE_MAX;
    if (read_settings(policy, built_in, "built-in ", &policy->built_in, err) < 0 ||
        read_settings(policy, root, policy->path ? "" : "built-in ", &policy->settings, err) < 0 ||
        check_defaults_fit(root, LEVELS(&policy->settings, &policy->built_in), err) < 0 ||
        read_languages(policy, MEMBER(built_in, "languages"), err) < 0 ||
        read_languages(policy, MEMBER(root, "languages"), err) < 0 ||
        read_classes(policy, MEMBER(root, "runtime_classes"), backends, err) < 0 ||
        read_tiers(policy, MEMBER(root, "tiers"), err) < 0 || read_services(policy, root, err) < 0 ||
        read_roles(policy, MEMBER(root, "roles"), err) < 0 ||
        read_escalations(policy, MEMBER(root, "escalate"), err) < 0 || read_server_and_oci(policy, root, err) < 0 ||
        field_choice(MEMBER(root, "default_role"), "role", &policy->role_names, &default_role, err) < 0)
        return -1;
    policy->default_role = default_role == SIZE_MAX ? NULL : &policy->roles[default_role];
    return 0;
}

int policy_parse(struct policy *policy, const char *path, struct buffer *text, const struct backend *const *backends,
                 struct error *err)
{
    policy->path = path ? arena_string(&policy->arena, path) : NULL;
    policy->name = path ? policy->path : "the built-in policy";
    policy->text = (struct bytes){arena_copy(&policy->arena, buffer_text(text), text->length), text->length};
    policy->digest = digest_of(text->data, text->length);

    AUTO_BUFFER struct buffer built_in_text = {0};
    buffer_add(&built_in_text, BUILT_IN);
    const struct node *own, *built_in;
    if (parse_tree(policy, &built_in_text, &built_in, err) < 0 || parse_tree(policy, text, &own, err) < 0)
        return -1;

    const struct document document = {.name = policy->name, .code = ERROR_INVALID_POLICY, .arena = &policy->arena};
    struct field root = field_root(&document, own), built_in_root = field_root(&document, built_in);
    if (read_version(MEMBER(&root, "version"), err) < 0 ||
        field_map(&root,
                  KEYS("version", "runtime_classes", "tiers", "limits", "max_limits", "seccomp", "roles",
                       "default_role", "escalate", "languages", "hosts", "egress", "secrets", "callers", "server",
                       "oci", "audit"),
                  err) < 0)
        return -1;
    root.node = policy->tree =
        with_built_in_defaults(&policy->arena, own, built_in, KEYS("version", "runtime_classes", "tiers"));
    return read_sections(policy, &root, &built_in_root, backends, err);
}

int policy_load(struct policy *policy, const char *path, const struct backend *const *backends, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    struct stat status;
    /*
     * The built-in policy is used only if the file is certainly absent. A broken link or a permission error must not
     * make the built-in roles available.
     */
    if (!path && lstat(SYSTEM_POLICY, &status) < 0 && errno == ENOENT) {
        buffer_add(&text, BUILT_IN);
        return policy_parse(policy, NULL, &text, backends, err);
    }
    path = path ? path : SYSTEM_POLICY;
    if (check_not_writable_by_others(path, err) < 0 || read_file(AT_FDCWD, path, POLICY_BYTES_MAX, &text, err) < 0)
        return fail_as(err, ERROR_INVALID_POLICY, "policy");

    AUTO_FREE char *here = path[0] == '/' ? NULL : getcwd(NULL, 0);
    AUTO_FREE char *absolute = xformat("%s/%s", here ? here : "", path);
    if (policy_parse(policy, path_clean(&policy->arena, absolute), &text, backends, err) < 0)
        return -1;
    return policy_check_named_files(policy, err);
}

void policy_free(struct policy *policy)
{
    arena_free(&policy->arena);
    *policy = (struct policy){0};
}
