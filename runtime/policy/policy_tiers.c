/* The sections `runtime_classes` and `tiers`. */
#include <string.h>

#include "runtime/policy/backend.h"
#include "runtime/policy/policy_sections.h"

enum { START_TIMEOUT_MS = 30000, TIERS_MAX = 32 };

static int read_backend(const struct field *field, const struct backend *const *backends, struct runtime_class *class,
                        struct error *err)
{
    struct names known = {0};
    size_t index = 0;
    for (size_t i = 0; backends[i]; i++)
        names_add(field->document->arena, &known, backends[i]->name);
    if (field_require(field, err) < 0 || field_choice(field, "backend", &known, &index, err) < 0)
        return -1;
    class->backend = backends[index];
    return 0;
}

static int read_class_args(const struct field *field, struct runtime_class *class, struct error *err)
{
    if (field_strings(field, LIST_ENTRIES_MAX, &class->args, err) < 0)
        return -1;
    struct names reserved = names_of(class->backend->reserved_flags);
    for (size_t i = 0; i < class->args.count; i++) {
        const char *argument = class->args.items[i];
        const char *name = argument + strspn(argument, "-");
        const char *flag = arena_copy(field->document->arena, name, strcspn(name, "="));
        struct field item = field_at(field, i);
        if (name != argument && names_contain(&reserved, flag))
            return field_fail(&item, err, "%.100s would change what runtier enforces on this backend; remove it",
                              argument);
    }
    return 0;
}

/* Kubernetes nests these under podFixed, so that form is accepted too. */
static int read_overhead(const struct field *field, struct runtime_class *class, struct error *err)
{
    struct field nested = field_get(field, "podFixed");
    const struct field *amounts = field_present(&nested) ? &nested : field;
    class->overhead_memory = class->backend->overhead_memory;
    if ((amounts == &nested && field_map(field, KEYS("podFixed"), err) < 0) ||
        field_map(amounts, KEYS("memory", "cpu"), err) < 0 ||
        limit_read(MEMBER(amounts, "memory"), LIMIT_MEMORY, &class->overhead_memory, err) < 0)
        return -1;
    return limit_read(MEMBER(amounts, "cpu"), LIMIT_CPUS, &class->overhead_cpus, err);
}

static int read_class(struct policy *policy, const struct field *entry, const struct backend *const *backends,
                      struct runtime_class *class, struct error *err)
{
    *class = (struct runtime_class){.name = entry->key};
    struct field path = field_get(entry, "path"), config = field_get(entry, "config");
    if (read_label(entry, entry->key, err) < 0 ||
        field_map(entry,
                  KEYS("backend", "path", "args", "config", "overhead", "scheduling", "start_timeout", "oci",
                       "runtime_class_name", "kernel", "namespace", "kubeconfig", "init_image"),
                  err) < 0 ||
        read_backend(MEMBER(entry, "backend"), backends, class, err) < 0 ||
        field_map(MEMBER(entry, "scheduling"), KEYS("nodeSelector", "tolerations"), err) < 0 ||
        read_class_cluster(policy, entry, class, err) < 0 || field_name(&path, &class->path, err) < 0 ||
        read_host_path(policy, &config, &class->config, err) < 0 ||
        read_class_args(MEMBER(entry, "args"), class, err) < 0 ||
        read_overhead(MEMBER(entry, "overhead"), class, err) < 0 ||
        read_class_oci(MEMBER(entry, "oci"), class, err) < 0 ||
        limit_read(MEMBER(entry, "start_timeout"), LIMIT_TIMEOUT, &class->start_timeout_ms, err) < 0)
        return -1;
    if (!class->start_timeout_ms)
        class->start_timeout_ms =
            class->backend->start_timeout_ms ? class->backend->start_timeout_ms : START_TIMEOUT_MS;
    if (class->config && !class->backend->takes_config)
        return field_fail(&config, err, "the backend %s takes no configuration file; use args", class->backend->name);
    /* A bare name is looked for in PATH. */
    return class->path && strchr(class->path, '/') ? read_host_path(policy, &path, &class->path, err) : 0;
}

int read_classes(struct policy *policy, const struct field *section, const struct backend *const *backends,
                 struct error *err)
{
    if (read_named_entries(section, &policy->class_names, err) < 0)
        return -1;
    policy->classes = arena_alloc(&policy->arena, policy->class_names.count, sizeof(*policy->classes));
    for (size_t i = 0; i < policy->class_names.count; i++) {
        struct field entry = field_at(section, i);
        if (read_class(policy, &entry, backends, &policy->classes[i], err) < 0)
            return -1;
    }
    return 0;
}

static int read_tier_classes(struct policy *policy, const struct field *list, bool inherited, struct tier *tier,
                             struct error *err)
{
    struct names names = {0};
    /* A built-in tier keeps only those of its classes that the file defines. */
    if (inherited ? field_strings(list, LIST_ENTRIES_MAX, &names, err)
                  : read_known_names(list, "runtime class", &policy->class_names, &names, err))
        return -1;
    if (names.count == 0)
        return field_fail(list, err, "a tier needs at least one runtime class");
    tier->classes = arena_alloc(&policy->arena, names.count, sizeof(const struct runtime_class *));
    for (size_t i = 0; i < names.count; i++) {
        long index = names_find(&policy->class_names, names.items[i]);
        if (index >= 0)
            tier->classes[tier->class_count++] = &policy->classes[index];
    }
    for (size_t i = 1; i < tier->class_count; i++)
        if (tier->classes[i]->backend->is_remote != tier_is_remote(tier))
            return field_fail(list, err,
                              "only one of %s and %s runs Pods, and an image's name means something else there; put "
                              "them in separate tiers",
                              tier->classes[0]->name, tier->classes[i]->name);
    return 0;
}

static void warn_of_weaker_fallback(struct policy *policy, const struct field *entry, const struct tier *tier)
{
    for (size_t i = 1; i < tier->class_count; i++) {
        struct error note;
        if (tier->classes[i - 1]->backend->kernel == KERNEL_HOST || tier->classes[i]->backend->kernel != KERNEL_HOST)
            continue;
        field_error(entry, &note, "if %s fails, its jobs run on %s, which shares the host's kernel",
                    tier->classes[i - 1]->name, tier->classes[i]->name);
        names_add(&policy->arena, &policy->warnings, arena_string(&policy->arena, note.message));
    }
}

static int read_tier(struct policy *policy, const struct field *entry, bool inherited, struct tier *tier,
                     struct error *err)
{
    struct field name = field_get(entry, "name");
    if (field_map(entry, KEYS("name", "runtime_classes", "limits", "max_limits", "seccomp"), err) < 0 ||
        field_require(&name, err) < 0 || field_string(&name, &tier->name, err) < 0 ||
        read_label(&name, tier->name, err) < 0)
        return -1;
    if (names_contain(&policy->tier_names, tier->name))
        return field_fail(&name, err, "there is already a tier \"%s\"; rename one", tier->name);
    tier->rank = policy->tier_names.count;
    names_add(&policy->arena, &policy->tier_names, tier->name);
    if (read_tier_classes(policy, MEMBER(entry, "runtime_classes"), inherited, tier, err) < 0 ||
        read_settings(policy, entry, arena_format(&policy->arena, "tiers.%s.", tier->name), &tier->settings, err) < 0)
        return -1;
    warn_of_weaker_fallback(policy, entry, tier);
    return check_defaults_fit(entry, LEVELS(&tier->settings, &policy->settings, &policy->built_in), err);
}

int read_tiers(struct policy *policy, const struct field *section, struct error *err)
{
    if (field_list(section, TIERS_MAX, err) < 0)
        return -1;
    if (field_count(section) == 0)
        return field_fail(section, err, "list at least one tier, or leave the key out for the built-in ones");
    policy->tiers = arena_alloc(&policy->arena, field_count(section), sizeof(*policy->tiers));
    for (size_t i = 0; i < field_count(section); i++) {
        struct field entry = field_at(section, i);
        if (read_tier(policy, &entry, section->line == 0, &policy->tiers[i], err) < 0)
            return -1;
    }
    return 0;
}
