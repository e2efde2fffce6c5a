/* `runtier explain`. */
#include <string.h>

#include "cmd/runtier/decision.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/text.h"
#include "seccomp/filter.h"

struct row {
    const char *name, *value, *rule;
};

struct explanation {
    struct arena arena;
    const struct plan *plan;
    const struct runtime_class *class; /* NULL if none is installed */
    const char *link;                  /* NULL without a network */
    struct names seccomp, network, warnings;
    struct row *rows;
    size_t row_count;
};

static void add_row(struct explanation *explanation, const char *name, const char *value, const char *rule)
{
    *ARENA_PUSH(&explanation->arena, explanation->rows, explanation->row_count) =
        (struct row){name, arena_string(&explanation->arena, *value ? value : "none"), rule};
}

static void add_limit_rows(struct explanation *explanation, const char *section, const struct limits *limits,
                           const char *const *rules)
{
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++)
        if (limits->value[key])
            add_row(explanation, arena_format(&explanation->arena, "%s.%s", section, limit_name(key)),
                    LIMIT_TEXT(key, limits->value[key]), rules[key]);
}

static void add_ports_row(struct explanation *explanation, const struct role *role)
{
    struct arena *arena = &explanation->arena;
    struct names ports = {0};
    for (size_t i = 0; i < role->ports.count; i++)
        names_add(arena, &ports, arena_format(arena, "%u", role->ports.items[i]));
    add_row(explanation, "ports", role->ports.is_limited ? names_join(arena, &ports, ", ") : "any",
            role->ports.is_limited ? arena_format(arena, "%sports", role->settings.place) : "built-in");
}

static void add_cluster_rows(struct explanation *explanation, const struct runtime_class *class)
{
    const struct cluster_settings *cluster = &class->cluster;
    const struct {
        const char *key, *value, *otherwise;
    } rows[] = {
        {"runtime_class_name", cluster->runtime_class_name, "the cluster's default"},
        {"kernel", kernel_names[class->backend->kernel], ""},
        {"namespace", cluster->namespace, "that of the credentials"},
        {"kubeconfig", cluster->kubeconfig, "the service account"},
        {"init_image", cluster->init_image, ""},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        add_row(explanation, rows[i].key, rows[i].value ? rows[i].value : rows[i].otherwise,
                arena_format(&explanation->arena, "runtime_classes.%s.%s", class->name, rows[i].key));
}

static void add_role_rows(struct explanation *explanation, const struct role *role)
{
    struct arena *arena = &explanation->arena;
    struct names variables = {0};
    add_row(explanation, "role", role->name, explanation->plan->role_rule);
    if (role->description)
        add_row(explanation, "description", role->description,
                arena_format(arena, "%sdescription", role->settings.place));
    for (size_t i = 0; i < role->env.count; i++)
        names_add(arena, &variables, role->env.items[i].name);
    if (variables.count)
        add_row(explanation, "env", names_join(arena, &variables, ", "),
                arena_format(arena, "%senv", role->settings.place));
}

static void list_rows(struct explanation *explanation)
{
    struct arena *arena = &explanation->arena;
    const struct plan *plan = explanation->plan;
    const struct runtime_class *class = explanation->class;
    struct names mounts = {0};
    for (size_t i = 0; i < plan->sandbox.role->mounts.count; i++)
        names_add(arena, &mounts,
                  arena_format(arena, "%s at %s", plan->sandbox.role->mounts.items[i].source,
                               plan->sandbox.role->mounts.items[i].path));

    add_role_rows(explanation, plan->sandbox.role);
    add_row(explanation, "tier", plan->sandbox.tier->name, plan->tier_rule);
    add_row(explanation, "runtime_class", class ? class->name : "",
            arena_format(arena, "tiers.%s.runtime_classes", plan->sandbox.tier->name));
    if (class)
        add_row(explanation, "backend", class->backend->name,
                arena_format(arena, "runtime_classes.%s.backend", class->name));
    if (class && class->backend->is_remote)
        add_cluster_rows(explanation, class);
    add_row(explanation, "image", plan->sandbox.image, plan->image_rule);
    if (plan->sandbox.image_digest.hex[0])
        add_row(explanation, "image_digest", arena_format(arena, DIGEST_PREFIX "%s", plan->sandbox.image_digest.hex),
                plan->image_rule);
    add_row(explanation, "user", plan_user(plan), plan->user_rule);
    if (plan->process.workdir && !plan->process.cwd)
        add_row(explanation, "cwd", plan->process.workdir,
                arena_format(arena, "%suser", plan->sandbox.role->settings.place));
    if (plan->sandbox.role->writable_root)
        add_row(explanation, "writable_root", "true",
                arena_format(arena, "%swritable_root", plan->sandbox.role->settings.place));
    if (plan->sandbox.role->workspace_in_memory)
        add_row(explanation, "workspace", "memory",
                arena_format(arena, "%sworkspace", plan->sandbox.role->settings.place));
    if (!plan->sandbox.role->shared_batches)
        add_row(explanation, "shared_batches", "false",
                arena_format(arena, "%sshared_batches", plan->sandbox.role->settings.place));
    add_row(explanation, "seccomp", names_join(arena, &explanation->seccomp, " + "), plan->seccomp_rule);
    add_row(explanation, "network", names_join(arena, &explanation->network, ", "), plan->network_rule);
    if (class && explanation->link)
        add_row(explanation, "network_link", explanation->link, arena_format(arena, "runtime_classes.%s", class->name));
    add_row(explanation, "secrets", names_join(arena, &plan->sandbox.secrets, ", "), plan->secrets_rule);
    add_ports_row(explanation, plan->sandbox.role);
    add_row(explanation, "mounts", names_join(arena, &mounts, ", "),
            mounts.count ? arena_format(arena, "%smounts", plan->sandbox.role->settings.place) : "built-in");
    if (plan->sandbox.role->needs_approval)
        add_row(explanation, "approval",
                plan->sandbox.role->approval.command.count
                    ? names_join(arena, &plan->sandbox.role->approval.command, " ")
                    : "terminal",
                arena_format(arena, "%sapproval", plan->sandbox.role->settings.place));
    add_limit_rows(explanation, "limits", &plan->sandbox.limits, plan->limit_rules);
    add_limit_rows(explanation, "max_limits", &plan->max_limits, plan->max_limit_rules);
    add_row(explanation, "argv", names_join(arena, &plan->process.argv, " "),
            plan->process.language ? arena_format(arena, "languages.%s", plan->process.language->name) : "request");
}

static void print_text(const struct explanation *explanation)
{
    printf("Allowed by %s.\n\n%-20s %-28s %s\n", PRINTABLE(explanation->plan->sandbox.policy->name), "SETTING", "VALUE",
           "RULE");
    for (size_t i = 0; i < explanation->row_count; i++) {
        const struct row *row = &explanation->rows[i];
        printf("%-20s %-28s %s\n", row->name, PRINTABLE(row->value), PRINTABLE(row->rule));
    }
    for (size_t i = 0; i < explanation->warnings.count; i++)
        printf("\nWarning: %s\n", PRINTABLE(explanation->warnings.items[i]));
}

static void write_paths(struct json *json, const struct plan *plan)
{
    plan_write_mounts(json, &plan->sandbox);
    json_list(json, "files");
    for (size_t i = 0; i < plan->process.file_count; i++) {
        json_object(json, NULL);
        json_string(json, "path", plan->process.files[i].path);
        json_integer(json, "bytes", (int64_t)plan->process.files[i].contents.length);
        json_object_end(json);
    }
    json_list_end(json);
    json_strings(json, "collect", &plan->process.collect);
    json_string(json, "cwd", plan_directory(&plan->process));
    if (plan->process.terminal.columns)
        terminal_size_write(json, "tty", plan->process.terminal);
}

static void write_ports(struct json *json, const struct port_rule *ports)
{
    if (!ports->is_limited) {
        json_null(json, "ports");
        return;
    }
    json_list(json, "ports");
    for (size_t i = 0; i < ports->count; i++)
        json_integer(json, NULL, ports->items[i]);
    json_list_end(json);
}

static void print_json(const struct explanation *explanation)
{
    const struct plan *plan = explanation->plan;
    struct result placement = {0};
    result_describe_plan(&placement, plan);
    placement.runtime_class = explanation->class ? explanation->class->name : NULL;
    placement.backend = explanation->class ? explanation->class->backend->name : NULL;

    struct json json = report_begin();
    json_bool(&json, "ok", true);
    json_string(&json, "policy", plan->sandbox.policy->path);
    result_write_placement(&json, &placement);
    json_string(&json, "description", plan->sandbox.role->description);
    limits_write(&json, "limits", &plan->sandbox.limits);
    limits_write(&json, "max_limits", &plan->max_limits);
    json_strings(&json, "seccomp", &explanation->seccomp);
    json_strings(&json, "network", &explanation->network);
    json_string(&json, "network_link", explanation->link);
    json_strings(&json, "secrets", &plan->sandbox.secrets);
    write_ports(&json, &plan->sandbox.role->ports);
    json_string(&json, "user", plan_user(plan));
    json_bool(&json, "writable_root", plan->sandbox.role->writable_root);
    json_bool(&json, "shared_batches", plan->sandbox.role->shared_batches);
    json_bool(&json, "approval", plan->sandbox.role->needs_approval);
    json_string(&json, "language", plan->process.language ? plan->process.language->name : NULL);
    json_strings(&json, "argv", &plan->process.argv);
    json_strings(&json, "env", &plan->process.env);
    labels_write(&json, &plan->request->labels);
    write_paths(&json, plan);
    json_object(&json, "rules");
    for (size_t i = 0; i < explanation->row_count; i++)
        json_string(&json, explanation->rows[i].name, explanation->rows[i].rule);
    json_object_end(&json);
    json_strings(&json, "warnings", &explanation->warnings);
    report_end(&json);
}

static void warn_would_fail(struct explanation *explanation, const struct error *err)
{
    names_add(&explanation->arena, &explanation->warnings,
              arena_format(&explanation->arena, "the run would fail: %s", err->message));
}

static void explain_link(struct explanation *explanation, bool has_veth)
{
    explanation->link = has_veth ? "veth" : "relay";
    if (broker_needs_proxy(&explanation->plan->sandbox, has_veth))
        names_add(&explanation->arena, &explanation->warnings,
                  arena_format(&explanation->arena,
                               "the class %s cannot take a veth here, so address ranges work only for clients that use "
                               "the proxy variables (http_proxy, https_proxy); names work for all, so give such an "
                               "address a name in hosts",
                               explanation->class->name));
}

int verb_explain(struct invocation *invocation)
{
    CLEANUP(decision_free) struct decision decision;
    struct explanation explanation = {.plan = &decision.plan};
    struct arena *arena = &explanation.arena;
    struct error err;
    const char *program;
    if (decision_make(&decision, invocation, &err) < 0) {
        enum status status = status_of_error(err.code);
        if (status != STATUS_ERROR || !decision.has_plan)
            return report_failure(invocation, &err, status == STATUS_DENIED ? EXIT_CHECK_FAILED : EXIT_CANNOT_RUN);
        warn_would_fail(&explanation, &err);
    }
    if (decision.plan.sandbox.seccomp.files.count &&
        filter_review(arena, &decision.plan.sandbox.seccomp, &explanation.warnings, &err) < 0)
        warn_would_fail(&explanation, &err);
    if (engine_first_installed(arena, decision.plan.sandbox.tier, &explanation.class, &program, &err) < 0 ||
        image_check_backend(&decision.plan.sandbox, explanation.class->backend, &err) < 0)
        warn_would_fail(&explanation, &err);
    CLEANUP(image_close) struct image image;
    if (image_open_stored(&image, decision.engine.state_path, &decision.plan.sandbox, &err) < 0)
        warn_would_fail(&explanation, &err);
    struct plan in_image = image_apply(arena, &image, &decision.plan);
    explanation.plan = &in_image;

    if (explanation.class && decision.plan.sandbox.network.count)
        explain_link(&explanation, backend_takes_veth(explanation.class, program, NULL));

    explanation.seccomp = seccomp_plan_names(arena, &decision.plan.sandbox.seccomp);
    explanation.network = destinations_as_names(arena, &decision.plan.sandbox.network);
    list_rows(&explanation);
    (wants_json(invocation) ? print_json : print_text)(&explanation);
    arena_free(arena);
    return 0;
}
