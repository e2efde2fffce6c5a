/* The verbs that only print or write information: `state`, `list`, `features` and `spec`. */
#include <string.h>

#include "backends/table.h"
#include "cmd/oci/containers/direct.h"
#include "cmd/oci/containers/lifecycle.h"
#include "cmd/oci/oci.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"
#include "runtime/base/version.h"

/* The features of every container that has a stand-in. By the OCI specification, a feature left out is unknown. */
static const char STAND_IN_FEATURES[] =
    "{\"ociVersionMin\": \"1.0.0\", \"ociVersionMax\": \"1.0.2\","
    " \"hooks\": [\"prestart\", \"createRuntime\", \"poststart\", \"poststop\"],"
    " \"mountOptions\": [\"bind\", \"rbind\", \"ro\", \"rw\", \"noexec\", \"nosuid\", \"nodev\", \"noatime\","
    " \"private\", \"rprivate\"],"
    " \"linux\": {\"namespaces\": [\"ipc\", \"mount\", \"network\", \"pid\", \"uts\"], \"seccomp\": {\"enabled\": "
    "true},"
    " \"apparmor\": {\"enabled\": false}, \"selinux\": {\"enabled\": false}, \"intelRdt\": {\"enabled\": false},"
    " \"mountExtensions\": {\"idmap\": {\"enabled\": false}}}}";

void print_json(const struct node *tree)
{
    struct json json = json_to_stream(stdout, JSON_INDENTED);
    json_node(&json, NULL, tree);
    json_finish(&json);
}

int state_of(const struct container *container, const struct node **state, struct error *err)
{
    const struct driver *driver = driver_of(container->backend_name);
    if (!driver || !driver->guest)
        return direct_state(container, state, err);
    *state = lifecycle_state(container);
    return 0;
}

static void print_table(const struct node *states, size_t id_width)
{
    static const char format[] = "%-*s  %-8s  %-8s  %-12s  %-12s  %-30s  %s\n";
    printf(format, (int)id_width, "ID", "PID", "STATUS", "ROLE", "CLASS", "CREATED", "BUNDLE");
    for (size_t i = 0; i < states->count; i++) {
        const struct node *state = states->members[i].value;
        printf(format, (int)id_width, node_text(state, "id", ""), node_text(state, "pid", "0"),
               node_text(state, "status", ""), node_text(state, "role", ""), node_text(state, "runtime_class", ""),
               node_text(state, "created", ""), PRINTABLE(node_text(state, "bundle", "")));
    }
}

int verb_list(const struct command_line *cmdline, struct error *err)
{
    struct arena *arena = cmdline->arena;
    const char *format = flag_value(&cmdline->flags, "format", "table");
    struct node states = {.kind = NODE_LIST};
    struct names ids;
    size_t id_width = strlen("ID");
    if (strcmp(format, "table") != 0 && strcmp(format, "json") != 0)
        return fail(err, ERROR_INVALID_REQUEST, "invalid format option %.100s; use table or json", format);
    if (containers_list(arena, cmdline->root, &ids, err) < 0)
        return -1;
    for (size_t i = 0; i < ids.count; i++) {
        struct container container;
        const struct node *state;
        /* The container may be in the middle of being created or deleted. */
        if (container_init(arena, cmdline->root, ids.items[i], &container, err) < 0 ||
            container_load(&container, err) < 0 || state_of(&container, &state, err) < 0)
            continue;
        state = node_with(arena, state, "role", node_of_text(arena, container.role));
        state = node_with(arena, state, "tier", node_of_text(arena, container.tier));
        state = node_with(arena, state, "runtime_class", node_of_text(arena, container.class_name));
        ARENA_PUSH(arena, states.members, states.count)->value = state;
        id_width = strlen(container.id) > id_width ? strlen(container.id) : id_width;
    }
    if (flag_is_given(&cmdline->flags, "quiet")) {
        for (size_t i = 0; i < states.count; i++)
            puts(node_text(states.members[i].value, "id", ""));
    } else if (strcmp(format, "json") == 0) {
        print_json(&states);
    } else {
        print_table(&states, id_width);
    }
    return 0;
}

/*
 * Prints the features of the class that the program's name alone selects. If a rule raises a container to a class that
 * lacks a feature, the refusal at `create` names that feature.
 */
int verb_features(const struct invocation *invocation, struct error *err)
{
    struct arena *arena = invocation->cmdline.arena;
    CLEANUP(policy_free) struct policy policy = {0};
    struct container container = {arena, invocation->cmdline.root};
    struct placement placement = {0};
    if (policy_load(&policy, invocation->policy_path, backend_table, err) < 0 ||
        (placement_decide(arena, &policy, &(struct placement_input){invocation->named_role}, &placement, err) < 0 &&
         invocation->named_role))
        return -1;
    for (size_t i = 0; placement.tier && i < placement.tier->class_count && !container.class_name; i++)
        use_class(invocation, placement.tier->classes[i], &container, err);

    const struct node *features;
    AUTO_BUFFER struct buffer text = {0};
    buffer_add(&text, STAND_IN_FEATURES);
    const struct guest_operations *guest = container.class_name ? driver_of(container.backend_name)->guest : NULL;
    bool direct = container.class_name && !guest;
    if ((direct ? direct_query(&container, "features", NULL, &features, err)
                : json_parse(arena, &text, &features, err)) < 0)
        return -1;
    if (guest && guest->features)
        features = guest->features(&container, features);
    features = node_with_path(arena, features, KEYS("annotations", "io.runtier.version"),
                              node_of_text(arena, RUNTIER_VERSION));
    print_json(node_with_path(arena, features, KEYS("annotations", "io.runtier.runtime-class"),
                              node_of_text(arena, container.class_name)));
    return 0;
}

int verb_spec(const struct invocation *invocation, struct error *err)
{
    for (const struct backend *const *backend = backend_table; *backend; backend++) {
        const struct runtime_class class = {(*backend)->name, *backend};
        struct container container = {invocation->cmdline.arena, invocation->cmdline.root};
        if (use_class(invocation, &class, &container, err) == 0 && !driver_of(container.backend_name)->guest)
            return direct_run(&container, &invocation->cmdline, err);
    }
    return fail(err, ERROR_TIER_UNAVAILABLE, "`spec` needs runc or crun; install one");
}
