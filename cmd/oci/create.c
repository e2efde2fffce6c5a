/* The verbs that need a decision by the policy, and their records in the audit log. */
#include <unistd.h>

#include "backends/table.h"
#include "cmd/oci/bundle/container_traits.h"
#include "cmd/oci/containers/direct.h"
#include "cmd/oci/containers/exec_process.h"
#include "cmd/oci/containers/lifecycle.h"
#include "cmd/oci/oci.h"
#include "runtime/audit/events.h"
#include "runtime/base/node_edit.h"

struct decision_context {
    struct policy policy;
    bool has_policy;
    struct state state;
    struct audit_log audit;
};

static void close_context(struct decision_context *context)
{
    audit_close(&context->audit);
    state_close(&context->state);
    policy_free(&context->policy);
}

/* If the policy is broken, the audit log is still left open, so that the refusal can be recorded. */
static int open_context(const struct invocation *invocation, struct decision_context *context, struct error *err)
{
    *context = (struct decision_context){.state.fd = -1, .audit.fd = -1};
    if (state_open(&context->state, invocation->state_path, STATE_CREATE, err) < 0 ||
        audit_open(&context->audit, &context->state, err) < 0 ||
        policy_load(&context->policy, invocation->policy_path, backend_table, err) < 0)
        return -1;
    context->has_policy = true;
    context->audit.settings = context->policy.audit;
    return 0;
}

static const struct node *short_text(struct arena *arena, const char *text)
{
    return text ? node_of_text(arena, arena_format(arena, "%.256s", text)) : NULL;
}

static const struct node *short_list(struct arena *arena, const struct names *names)
{
    const struct node *list = NULL;
    for (size_t i = 0; i < names->count && i < 32; i++)
        list = node_appended(arena, list, short_text(arena, names->items[i]));
    return list;
}

/* `refusal` is NULL for a container that is allowed. */
static int record(const struct invocation *invocation, const struct decision_context *context,
                  const struct admission *admission, const struct error *refusal, struct error *err)
{
    struct arena *arena = invocation->cmdline.arena;
    const struct container *container = &admission->container;
    const struct placement *placement = &admission->placement;
    struct names command = node_names(arena, node_find(admission->spec.tree, KEYS("process", "args")));
    const struct member facts[] = {
        {"role", 0, node_of_text(arena, placement->role ? placement->role->name : container->role)},
        {"tier", 0, node_of_text(arena, placement->tier ? placement->tier->name : container->tier)},
        {"rule", 0, node_of_text(arena, placement->rule)},
        {"runtime_class", 0, node_of_text(arena, container->class_name)},
        {"backend", 0, node_of_text(arena, container->backend_name)},
        {"oci", 0, node_of_text(arena, invocation->cmdline.verb_name)},
        {"namespace", 0, short_text(arena, container->namespace)},
        {"pod", 0, short_text(arena, container->pod)},
        {"image", 0, short_text(arena, admission->spec.input.image)},
        {"sandbox_id", 0, short_text(arena, admission->spec.sandbox_id)},
        {"command", 0, short_text(arena, command.count ? command.items[0] : NULL)},
        {"bundle", 0, node_of_text(arena, container->bundle)},
        {"config_sha256", 0,
         node_of_text(arena, admission->config_digest.hex[0] ? admission->config_digest.hex : NULL)},
        {"dropped_annotations", 0, short_list(arena, &admission->dropped_annotations)},
        {"host_access", 0, short_list(arena, &admission->allowed)},
        {"differences", 0, short_list(arena, &admission->accepted)},
    };
    return audit_container(&context->audit, container->id, context->has_policy ? &context->policy : NULL, facts,
                           COUNT_OF(facts), refusal, err);
}

static int refuse(const struct invocation *invocation, const struct decision_context *context,
                  const struct admission *admission, const struct error *refusal)
{
    struct error ignored;
    if (context->audit.fd >= 0)
        record(invocation, context, admission, refusal, &ignored);
    return -1;
}

static int wait_for_disk(const struct decision_context *context, struct error *err)
{
    return fdatasync(context->audit.fd) < 0
               ? fail_errno(err, "cannot write the audit log in %.300s", context->state.path)
               : 0;
}

/* Nothing in a container runs before `start`, so the audit log is flushed while the runtime creates the container. */
static int create_directly(const struct invocation *invocation, const struct decision_context *context,
                           const struct container *container, struct error *err)
{
    struct error ignored;
    pid_t runtime = direct_begin(container, &invocation->cmdline, err);
    if (runtime < 0) {
        container_remove_record(container, &ignored);
        return -1;
    }
    bool on_disk = invocation->cmdline.verb != VERB_CREATE || wait_for_disk(context, err) == 0;
    int exit_code = direct_finish(container, runtime);
    if (on_disk)
        return exit_code;
    struct command_line deletion = invocation->cmdline;
    deletion.verb = VERB_DELETE;
    deletion.verb_name = "delete";
    deletion.flags = (struct flags){0};
    direct_run(container, &deletion, &ignored);
    return -1;
}

int verb_create(const struct invocation *invocation, struct error *err)
{
    const struct command_line *cmdline = &invocation->cmdline;
    struct admission admission = {0};
    struct container *container = &admission.container;
    struct error ignored;
    if (container_init(cmdline->arena, cmdline->root, cmdline->operands.items[0], container, err) < 0)
        return -1;
    CLEANUP(close_context) struct decision_context context;
    if (open_context(invocation, &context, err) < 0 || admit(invocation, &context.policy, &admission, err) < 0 ||
        container_save(container, admission.config, err) < 0)
        return refuse(invocation, &context, &admission, err);
    const struct guest_operations *guest = admission.driver->guest;
    if (record(invocation, &context, &admission, NULL, err) < 0 ||
        ((guest || cmdline->verb != VERB_CREATE) && wait_for_disk(&context, err) < 0)) {
        container_remove_record(container, &ignored);
        return -1;
    }
    return guest ? lifecycle_run(container, guest, cmdline, err)
                 : create_directly(invocation, &context, container, err);
}

int check_exec(const struct invocation *invocation, const struct container *container, struct error *err)
{
    struct arena *arena = container->arena;
    const struct node *process;
    if (exec_process_read(container, &invocation->cmdline, &process, err) < 0)
        return -1;
    const struct admission admission = {*container, .spec.tree = node_with(arena, NULL, "process", process)};
    const char *capability = container->may_be_privileged ? NULL : privileged_capability(arena, process);
    CLEANUP(close_context) struct decision_context context;
    /* A container keeps the decision that it was created under, so a broken policy does not stop an exec. */
    open_context(invocation, &context, err);
    if (capability) {
        error_set(err, ERROR_TIER_DENIED,
                  "refused on the tier %s: the process asks for the privileged capability %s; leave that out, or add "
                  "privileged to runtime_classes.%s.oci.allow",
                  container->tier, capability, container->class_name);
        return refuse(invocation, &context, &admission, err);
    }
    if (context.audit.fd < 0 || record(invocation, &context, &admission, NULL, err) < 0)
        return -1;
    return wait_for_disk(&context, err);
}
