/* `runtier engine-config`. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backends/table.h"
#include "cmd/runtier/runtime_class_import.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/state.h"
#include "runtime/policy/placement.h"

struct registration {
    struct arena *arena;
    struct names handlers, programs; /* parallel lists; the first handler lets the policy's rules choose the role */
    struct names annotations;        /* the annotations that the engine must pass on from a pod */
    struct names flags, variables;   /* a non-default policy or state directory, as flags and as variables */
    int containerd_format;
    struct buffer text;
};

/* A JSON string, or a list of strings, is also valid TOML. */
static const char *toml(struct arena *arena, const struct node *value)
{
    AUTO_BUFFER struct buffer text = {0};
    struct json json = json_to_buffer(&text, JSON_COMPACT);
    json_node(&json, NULL, value);
    json_finish(&json);
    return arena_string(arena, buffer_text(&text));
}

#define TOML_TEXT(registration, text) toml((registration)->arena, node_of_text((registration)->arena, (text)))
#define TOML_LIST(registration, names) toml((registration)->arena, node_of_names((registration)->arena, (names)))

static void write_containerd(struct registration *registration)
{
    static const char *const readers[] = {[2] = "1.3", [3] = "2.0", [4] = "2.3"};
    const char *plugin =
        registration->containerd_format > 2 ? "io.containerd.cri.v1.runtime" : "io.containerd.grpc.v1.cri";
    const char *systemd = access("/run/systemd/system", F_OK) == 0 ? "true" : "false";
    buffer_format(&registration->text, "# For /etc/containerd/config.toml, containerd %s and later\nversion = %d\n",
                  readers[registration->containerd_format], registration->containerd_format);
    /* Defining any runtime drops containerd's built-in default, so the default is written out too. */
    buffer_format(&registration->text,
                  "\n# The default runtime. The kubelet takes its cgroup driver from this one, so if the file has it\n"
                  "# already, leave this out and give every SystemdCgroup the same value.\n"
                  "[plugins.\"%s\".containerd.runtimes.runc]\n  runtime_type = \"io.containerd.runc.v2\"\n"
                  "[plugins.\"%s\".containerd.runtimes.runc.options]\n  SystemdCgroup = %s\n",
                  plugin, plugin, systemd);
    for (size_t i = 0; i < registration->handlers.count; i++) {
        const char *table = arena_format(registration->arena, "plugins.\"%s\".containerd.runtimes.%s", plugin,
                                         registration->handlers.items[i]);
        buffer_format(&registration->text,
                      "\n[%s]\n  runtime_type = \"io.containerd.runc.v2\"\n  pod_annotations = %s\n"
                      "[%s.options]\n  BinaryName = %s\n  SystemdCgroup = %s\n",
                      table, TOML_LIST(registration, &registration->annotations), table,
                      TOML_TEXT(registration, registration->programs.items[i]), systemd);
    }
}

static void write_crio(struct registration *registration)
{
    buffer_add(&registration->text,
               "# For /etc/crio/crio.conf.d/50-runtier.conf\n[crio.runtime]\n"
               "# A pod's tier is decided when its infra container is created.\ndrop_infra_ctr = false\n");
    for (size_t i = 0; i < registration->handlers.count; i++)
        buffer_format(&registration->text,
                      "\n[crio.runtime.runtimes.%s]\nruntime_path = %s\nruntime_type = \"oci\"\n"
                      "runtime_root = \"/run/runtier-oci\"\n",
                      registration->handlers.items[i], TOML_TEXT(registration, registration->programs.items[i]));
}

static void write_docker(struct registration *registration)
{
    struct json json = json_to_buffer(&registration->text, JSON_INDENTED);
    json_object(&json, NULL);
    json_object(&json, "runtimes");
    for (size_t i = 0; i < registration->handlers.count; i++) {
        json_object(&json, registration->handlers.items[i]);
        json_string(&json, "path", registration->programs.items[i]);
        if (registration->flags.count)
            json_strings(&json, "runtimeArgs", &registration->flags);
        json_object_end(&json);
    }
    json_object_end(&json);
    json_object_end(&json);
    json_finish(&json);
}

static void write_podman(struct registration *registration)
{
    struct names with_json = {0};
    for (const char *const *name = KEYS("crun", "runc", "kata", "runsc", "krun"); *name; name++)
        names_add(registration->arena, &with_json, *name);
    for (size_t i = 0; i < registration->handlers.count; i++)
        names_add(registration->arena, &with_json, registration->handlers.items[i]);
    buffer_format(&registration->text,
                  "# For /etc/containers/containers.conf.d/50-runtier.conf\n[engine]\nruntime_supports_json = %s\n\n"
                  "[engine.runtimes]\n",
                  TOML_LIST(registration, &with_json));
    for (size_t i = 0; i < registration->handlers.count; i++)
        buffer_format(&registration->text, "%s = [%s]\n", registration->handlers.items[i],
                      TOML_TEXT(registration, registration->programs.items[i]));
}

static void add_setting(struct registration *registration, const char *flag, const char *variable, const char *path,
                        const char *usual)
{
    AUTO_FREE char *here = getcwd(NULL, 0);
    if (!path || strcmp(path, usual) == 0)
        return;
    path = path[0] == '/' || !here ? path : arena_format(registration->arena, "%s/%s", here, path);
    names_add(registration->arena, &registration->flags, flag);
    names_add(registration->arena, &registration->flags, path);
    names_add(registration->arena, &registration->variables,
              arena_format(registration->arena, "%s=%s", variable, path));
}

static void add_annotations(struct registration *registration, const struct names *keys)
{
    for (size_t i = 0; i < keys->count; i++)
        if (!names_contain(&registration->annotations, keys->items[i]))
            names_add(registration->arena, &registration->annotations, keys->items[i]);
}

static int list_handlers(struct registration *registration, const struct policy *policy, struct error *err)
{
    char self[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
        return fail_errno(err, "cannot find runtier's own directory");
    const char *program = arena_format(registration->arena, "%.*sruntier-oci", (int)(basename(self) - self), self);
    names_add(registration->arena, &registration->handlers, HANDLER_NAME);
    names_add(registration->arena, &registration->programs, program);
    for (size_t i = 0; i < policy->role_names.count; i++) {
        names_add(registration->arena, &registration->handlers,
                  arena_format(registration->arena, HANDLER_NAME "-%s", policy->roles[i].name));
        names_add(registration->arena, &registration->programs,
                  arena_format(registration->arena, "%s-%s", program, policy->roles[i].name));
    }
    names_add(registration->arena, &registration->annotations, TIER_ANNOTATION);
    for (size_t i = 0; i < policy->oci_rule_count; i++)
        add_annotations(registration, &policy->oci_rules[i].annotation_keys);
    for (size_t i = 0; i < policy->class_names.count; i++)
        add_annotations(registration, &policy->classes[i].oci.annotations);
    return check_handler_names(policy, err);
}

static int check_or_make_links(const struct registration *registration, bool make, struct error *err)
{
    for (size_t i = 1; i < registration->programs.count; i++) {
        const char *link = registration->programs.items[i];
        if (access(link, X_OK) == 0)
            continue;
        if (!make) {
            say("warning: links such as %s are missing; add --make-links to make them", link);
            break;
        }
        if (symlink("runtier-oci", link) < 0)
            return fail_errno(err, "cannot make the link %.300s", link);
    }
    return 0;
}

static int print_configuration(struct invocation *invocation, struct registration *registration, struct error *err)
{
    enum { CONTAINERD, CRIO, DOCKER, PODMAN };
    static void (*const writers[])(struct registration *) = {write_containerd, write_crio, write_docker, write_podman};
    CLEANUP(policy_free) struct policy policy = {0};
    const char *version = option_value(invocation, OPTION_CONFIG_VERSION);
    int engine = choose_action(invocation, KEYS("containerd", "crio", "docker", "podman"), 0, err);
    if (engine < 0)
        return -1;
    const struct names formats = names_of(KEYS("2", "3", "4"));
    if (version && (engine != CONTAINERD || !names_contain(&formats, version)))
        return fail(err, ERROR_INVALID_REQUEST,
                    "--config-version is for containerd; give the `version` that its config.toml has: 2, 3 or 4");
    if (policy_load(&policy, option_policy_path(invocation), backend_table, err) < 0 ||
        list_handlers(registration, &policy, err) < 0 ||
        check_or_make_links(registration, option_value(invocation, OPTION_MAKE_LINKS) != NULL, err) < 0)
        return -1;
    registration->containerd_format = version ? version[0] - '0' : 2;
    add_setting(registration, "--policy", "RUNTIER_POLICY", policy.path, "/etc/runtier/policy.yaml");
    add_setting(registration, "--state-dir", "RUNTIER_STATE_DIR", option_state_path(invocation), DEFAULT_STATE_PATH);
    if (registration->flags.count && engine == CONTAINERD)
        say("warning: containerd passes no flags to a runtime; give its service the environment %s",
            names_join(registration->arena, &registration->variables, " "));
    else if (registration->flags.count && engine != DOCKER)
        say("warning: this engine cannot pass %s to every call, so runtier-oci will use /etc/runtier/policy.yaml "
            "and " DEFAULT_STATE_PATH "; put the policy there",
            names_join(registration->arena, &registration->flags, " "));
    writers[engine](registration);
    if (!wants_json(invocation) || engine == DOCKER) {
        fputs(buffer_text(&registration->text), stdout);
        return 0;
    }
    struct json json = report_begin();
    json_bool(&json, "ok", true);
    json_strings(&json, "handlers", &registration->handlers);
    json_strings(&json, "programs", &registration->programs);
    json_string(&json, "config", buffer_text(&registration->text));
    report_end(&json);
    return 0;
}

int verb_engine_config(struct invocation *invocation)
{
    struct registration registration = {&invocation->arena};
    struct error err;
    int outcome = print_configuration(invocation, &registration, &err);
    buffer_free(&registration.text);
    return outcome < 0 ? report_failure(invocation, &err, EXIT_CANNOT_RUN) : 0;
}
