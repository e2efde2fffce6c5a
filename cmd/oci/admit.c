/* Admission of an engine's container: chooses its runtime class, and makes the bundle that the runtime is given. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cmd/oci/bundle/container_command.h"
#include "cmd/oci/bundle/container_traits.h"
#include "cmd/oci/containers/stand_in.h"
#include "cmd/oci/oci.h"
#include "runtime/base/files.h"
#include "runtime/base/node_edit.h"

struct admission_context {
    const struct invocation *invocation;
    struct arena *arena;
    struct admission *admission;
    struct container sandbox; /* the pod's sandbox; its tier is NULL unless the container joins it */
    pid_t stand_in, sandbox_pid;
    struct traits traits;
};

static int read_bundle(struct admission_context *context, struct error *err)
{
    struct admission *admission = context->admission;
    const char *given = flag_value(&context->invocation->cmdline.flags, "bundle", ".");
    AUTO_FREE char *bundle = realpath(given, NULL);
    AUTO_BUFFER struct buffer text = {0};
    if (!bundle)
        return fail(err, ERROR_INVALID_REQUEST, "cannot use the bundle %.300s: %s", given, strerror(errno));
    admission->container.bundle = arena_string(context->arena, bundle);
    const char *path = arena_format(context->arena, "%s/config.json", bundle);
    if (access(path, F_OK) < 0 && errno == ENOENT)
        return fail(err, ERROR_INVALID_REQUEST, "JSON specification file config.json not found in %.300s", bundle);
    if (read_file(AT_FDCWD, path, SPEC_BYTES_MAX, &text, err) < 0)
        return -1;
    admission->config_digest = digest_of(text.data, text.length);
    int outcome = spec_parse(context->arena, admission->container.id, &text, &admission->spec, err);
    admission->container.namespace = admission->spec.input.namespace;
    admission->container.pod = admission->spec.pod;
    return outcome;
}

static int find_sandbox(struct admission_context *context, struct error *err)
{
    struct container_spec *spec = &context->admission->spec;
    if (spec->part != POD_MEMBER)
        return 0;
    if (container_init(context->arena, context->invocation->cmdline.root, spec->sandbox_id, &context->sandbox, err) < 0)
        return fail_within(err, "its pod's sandbox");
    /* CRI-O and Podman can make a pod that has no sandbox container. */
    if (container_load(&context->sandbox, err) < 0)
        return err->code == ERROR_COMMAND_NOT_FOUND ? 0 : -1;
    spec->input.sandbox_role = context->sandbox.role;
    spec->input.sandbox_tier = context->sandbox.tier;
    context->stand_in = stand_in_pid(&context->sandbox, &context->sandbox_pid);
    return 0;
}

int use_class(const struct invocation *invocation, const struct runtime_class *class, struct container *container,
              struct error *err)
{
    const struct command_line *cmdline = &invocation->cmdline;
    const struct driver *driver = driver_of(class->backend->name);
    if (!driver)
        return fail(err, ERROR_UNSUPPORTED, "the backend %s cannot run an engine's containers", class->backend->name);
    if (driver->guest && cmdline->rootless)
        return fail(err, ERROR_UNSUPPORTED,
                    "it cannot run rootless, as it could not enforce the container's limits; run the engine as root, "
                    "or use a role on a runc or crun class");
    if (driver->guest && strcmp(flag_value(&cmdline->globals, "cgroup-manager", ""), "disabled") == 0)
        return fail(err, ERROR_UNSUPPORTED, "it cannot run without cgroups; leave out --cgroups=disabled");
    if (driver->guest && cmdline->verb == VERB_RESTORE)
        return fail(err, ERROR_UNSUPPORTED, "it cannot restore a checkpoint; make a new container instead");
    if (class->backend->probe(cmdline->arena, class, &container->program, err) < 0)
        return -1;
    container->class_name = class->name;
    container->backend_name = class->backend->name;
    container->class_args = class->args;
    container->class_config = class->config;
    container->start_timeout_ms = class->start_timeout_ms;
    return 0;
}

static int check_pod(const struct admission_context *context, const struct runtime_class *class, struct error *err)
{
    const struct container_spec *spec = &context->admission->spec;
    if (context->sandbox.tier && strcmp(context->sandbox.backend_name, class->backend->name) != 0)
        return fail(err, ERROR_TIER_UNAVAILABLE, "its backend has changed since the pod was made; make the pod again");
    if (spec->part != POD_MEMBER || !driver_of(class->backend->name)->guest || context->stand_in)
        return 0;
    return fail(err, ERROR_TIER_UNAVAILABLE,
                "its pod has no running sandbox %.100s; give the pod an infra container (in CRI-O, "
                "drop_infra_ctr = false)",
                spec->sandbox_id);
}

static int check_traits(struct admission_context *context, const struct runtime_class *class, struct error *err)
{
    struct admission *admission = context->admission;
    const struct tier *tier = admission->placement.tier;
    bool confines = tier->rank > 0 || class->backend->kernel != KERNEL_HOST;
    uint32_t checked = driver_of(class->backend->name)->differences | (confines ? HOST_ACCESS_TRAITS : 0);
    admission->allowed = admission->accepted = (struct names){0};
    admission->container.may_be_privileged = !confines || (class->oci.allowed & TRAIT(PRIVILEGED));
    for (enum trait trait = 0; trait < TRAIT_COUNT; trait++) {
        uint32_t bit = UINT32_C(1) << trait;
        bool of_host = bit & HOST_ACCESS_TRAITS;
        if (!(context->traits.set & checked & bit))
            continue;
        if (!((class->oci.allowed | class->oci.accepted) & bit))
            return fail(err, ERROR_TIER_DENIED,
                        "the container asks for %s, which %s; leave that out, or add %s to runtime_classes.%s.oci.%s",
                        context->traits.evidence[trait],
                        of_host ? "would weaken this tier" : "this class cannot honour", trait_name(trait), class->name,
                        of_host ? "allow" : "accept");
        names_add(context->arena, of_host ? &admission->allowed : &admission->accepted, trait_name(trait));
    }
    return 0;
}

static const struct runtime_class *choose_class(struct admission_context *context, struct error *err)
{
    struct container *container = &context->admission->container;
    const struct tier *tier = context->admission->placement.tier;
    AUTO_BUFFER struct buffer reasons = {0};
    enum error_code code = ERROR_TIER_UNAVAILABLE;
    for (size_t i = 0; i < tier->class_count; i++) {
        const struct runtime_class *class = tier->classes[i];
        if (context->sandbox.tier && strcmp(class->name, context->sandbox.class_name) != 0)
            continue;
        if (use_class(context->invocation, class, container, err) == 0 && check_pod(context, class, err) == 0 &&
            check_traits(context, class, err) == 0)
            return class;
        buffer_format(&reasons, "%s%s: %s", reasons.length ? ". " : "", class->name, err->message);
        code = err->code == ERROR_TIER_DENIED ? err->code : code;
    }
    container->class_name = container->backend_name = NULL;
    error_set(err, code, "refused on the tier %s (role %s, by %s). %.1700s", tier->name,
              context->admission->placement.role->name, context->admission->placement.rule,
              reasons.length ? reasons.data : "The policy gives that tier no runtime class that it could use");
    return NULL;
}

static int prepare_for_stand_in(struct admission_context *context, const struct runtime_class *class, struct error *err)
{
    struct admission *admission = context->admission;
    struct container *container = &admission->container;
    container->process = node_get(admission->config, "process");
    container->hooks = node_get(admission->config, "hooks");
    container->annotations = node_find(admission->config, KEYS("annotations"));
    container->may_lose_limits =
        class->oci.accepted & (admission->spec.input.namespace ? TRAIT(POD_LIMITS) : TRAIT(CONTAINER_LIMITS));
    container->host_network =
        context->sandbox.tier ? context->sandbox.host_network : context->traits.set & TRAIT(HOST_NETWORK);
    if (command_check(context->arena, spec_with_absolute_paths(context->arena, admission->config, container->bundle),
                      err) < 0)
        return -1;
    if (context->stand_in)
        admission->config =
            spec_with_namespaces_of(context->arena, admission->config, context->stand_in, context->sandbox_pid);
    return admission->driver->adapt(container, class->backend, &admission->config, err);
}

int admit(const struct invocation *invocation, const struct policy *policy, struct admission *admission,
          struct error *err)
{
    const struct flags *globals = &invocation->cmdline.globals;
    struct admission_context context = {
        .invocation = invocation, .arena = invocation->cmdline.arena, .admission = admission};
    struct container *container = &admission->container;
    struct container_spec *spec = &admission->spec;
    if (read_bundle(&context, err) < 0 || find_sandbox(&context, err) < 0)
        return -1;
    spec->input.named_role = invocation->named_role;
    if (placement_decide(context.arena, policy, &spec->input, &admission->placement, err) < 0)
        return fail_within(err, "refused");
    context.traits = traits_of(context.arena, spec, context.stand_in);
    const struct runtime_class *class = choose_class(&context, err);
    if (!class)
        return -1;

    container->role = admission->placement.role->name;
    container->tier = admission->placement.tier->name;
    container->part = spec->part;
    container->sandbox_id = spec->sandbox_id ? spec->sandbox_id : container->id;
    container->systemd_cgroup =
        flag_is_given(globals, "systemd-cgroup") || strcmp(flag_value(globals, "cgroup-manager", ""), "systemd") == 0;
    admission->driver = driver_of(class->backend->name);
    admission->config = spec_without_runtime_annotations(context.arena, spec->tree, &class->oci.annotations,
                                                         &admission->dropped_annotations);
    if (admission->driver->guest && prepare_for_stand_in(&context, class, err) < 0)
        return -1;
    container->rewritten = admission->config != spec->tree;
    if (container->rewritten)
        admission->config = spec_with_absolute_paths(context.arena, admission->config, container->bundle);
    return 0;
}
