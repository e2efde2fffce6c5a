/* `runtier k8s manifests` and `runtier k8s import`. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "backends/table.h"
#include "cmd/runtier/runtime_class_import.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/files.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/yaml.h"

enum { HANDLER_MAX = 63, IMPORT_BYTES_MAX = 16 << 20 };

/* The manifest's overhead comes from `role`, which may be NULL. */
static const struct node *manifest(struct arena *arena, const struct policy *policy, const char *name,
                                   const struct role *role, bool scheduled)
{
    const struct node *object = node_with(arena, NULL, "apiVersion", node_of_text(arena, "node.k8s.io/v1"));
    object = node_with(arena, object, "kind", node_of_text(arena, "RuntimeClass"));
    object = node_with_path(arena, object, KEYS("metadata", "name"), node_of_text(arena, name));
    object = node_with(arena, object, "handler", node_of_text(arena, name));
    if (!role || role->tier->class_count == 0)
        return object;
    const struct runtime_class *class = role->tier->classes[0];
    const struct node *scheduling = class_scheduling(arena, policy, class);
    if (class->overhead_memory)
        object =
            node_with_path(arena, object, KEYS("overhead", "podFixed", "memory"),
                           node_of_text(arena, arena_string(arena, LIMIT_TEXT(LIMIT_MEMORY, class->overhead_memory))));
    if (class->overhead_cpus)
        object = node_with_path(arena, object, KEYS("overhead", "podFixed", "cpu"),
                                node_of_text(arena, arena_format(arena, "%" PRIu64 "m", class->overhead_cpus)));
    return scheduled && scheduling ? node_with(arena, object, "scheduling", scheduling) : object;
}

/*
 * Kubernetes reads YAML 1.1, in which `no` and `1e3` are not strings. So every value that a policy's author wrote is
 * printed as JSON.
 */
static void print_manifest(const struct node *object)
{
    puts("---");
    for (size_t i = 0; i < object->count; i++) {
        const struct member *member = &object->members[i];
        if (strcmp(member->key, "metadata") == 0) {
            printf("metadata:\n  name: %s\n", node_text(member->value, "name", ""));
        } else if (member->value->kind == NODE_STRING) {
            printf("%s: %s\n", member->key, member->value->text);
        } else {
            printf("%s:\n", member->key);
            for (size_t j = 0; j < member->value->count; j++) {
                printf("  %s: ", member->value->members[j].key);
                struct json json = json_to_stream(stdout, JSON_COMPACT);
                json_node(&json, NULL, member->value->members[j].value);
                json_finish(&json);
                putchar('\n');
            }
        }
    }
}

int check_handler_names(const struct policy *policy, struct error *err)
{
    for (size_t i = 0; i < policy->role_names.count; i++)
        if (strlen(HANDLER_NAME "-") + strlen(policy->roles[i].name) > HANDLER_MAX)
            return fail(err, ERROR_INVALID_POLICY,
                        "the handler " HANDLER_NAME
                        "-%s would be longer than Kubernetes' %d characters; shorten the role's name",
                        policy->roles[i].name, HANDLER_MAX);
    return 0;
}

static int manifests(struct invocation *invocation, struct error *err)
{
    struct arena *arena = &invocation->arena;
    CLEANUP(policy_free) struct policy policy = {0};
    if (invocation->operands.count > 1 || option_value(invocation, OPTION_MAP))
        return fail(err, ERROR_INVALID_REQUEST,
                    "`k8s manifests` takes no file and no --map; name a policy with --policy");
    if (policy_load(&policy, option_policy_path(invocation), backend_table, err) < 0 ||
        check_handler_names(&policy, err) < 0)
        return -1;
    const struct node *items =
        node_appended(arena, NULL, manifest(arena, &policy, HANDLER_NAME, policy.default_role, false));
    for (size_t i = 0; i < policy.role_names.count; i++) {
        const struct role *role = &policy.roles[i];
        if (role->needs_approval)
            say("warning: the role %s needs approval, so its pods will be refused", role->name);
        items = node_appended(
            arena, items, manifest(arena, &policy, arena_format(arena, HANDLER_NAME "-%s", role->name), role, true));
    }
    if (wants_json(invocation)) {
        struct json json = report_begin();
        json_string(&json, "apiVersion", "v1");
        json_string(&json, "kind", "List");
        json_node(&json, "items", items);
        report_end(&json);
    } else {
        for (size_t i = 0; i < items->count; i++)
            print_manifest(items->members[i].value);
    }
    return 0;
}

static int import(struct invocation *invocation, struct error *err)
{
    struct arena *arena = &invocation->arena;
    struct class_import import = {arena, invocation->values[OPTION_MAP]};
    AUTO_BUFFER struct buffer text = {0}, written = {0};
    if (invocation->operands.count < 2)
        return fail(err, ERROR_INVALID_REQUEST, "give a file of RuntimeClass objects, or - for stdin");
    const char *path = invocation->operands.items[1];
    bool piped = strcmp(path, "-") == 0;
    if ((piped ? read_fd(STDIN_FILENO, "stdin", IMPORT_BYTES_MAX, &text, err)
               : read_file(AT_FDCWD, path, IMPORT_BYTES_MAX, &text, err)) < 0)
        return -1;
    if (runtime_classes_import(&import, &text, err) < 0)
        return fail_within(err, "%.300s", piped ? "stdin" : path);

    const struct node *section = node_with(arena, NULL, "runtime_classes", import.classes);
    struct json json = json_to_buffer(&written, JSON_INDENTED);
    json_node(&json, NULL, section);
    json_finish(&json);
    const char *as_json = arena_string(arena, buffer_text(&written));
    CLEANUP(policy_free) struct policy check = {0};
    if (policy_parse(&check, piped ? "/dev/stdin" : path, &written, backend_table, err) < 0)
        return fail_within(err, "a policy cannot hold what was imported");
    for (size_t i = 0; i < import.notes.count; i++)
        say("%s", import.notes.items[i]);
    if (wants_json(invocation))
        fputs(as_json, stdout);
    else
        yaml_print(stdout, section);
    return 0;
}

int verb_k8s(struct invocation *invocation)
{
    enum { MANIFESTS, IMPORT };
    struct error err;
    int action = choose_action(invocation, KEYS("manifests", "import"), 1, &err);
    if (action < 0 || (action == MANIFESTS ? manifests : import)(invocation, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    return 0;
}
