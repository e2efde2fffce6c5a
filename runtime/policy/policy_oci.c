/* The policy's settings for runtier-oci: the section `oci`, and the key `oci` of a runtime class. */
#include <string.h>

#include "runtime/policy/policy_sections.h"
#include "runtime/policy/traits.h"

const char *trait_name(enum trait trait)
{
    static const char *const names[TRAIT_COUNT] = {
        [TRAIT_PRIVILEGED] = "privileged",
        [TRAIT_HOST_NETWORK] = "host_network",
        [TRAIT_HOST_PID] = "host_pid",
        [TRAIT_HOST_IPC] = "host_ipc",
        [TRAIT_HOST_UTS] = "host_uts",
        [TRAIT_HOST_MOUNTS] = "host_mounts",
        [TRAIT_PROC_MASKS] = "proc_masks",
        [TRAIT_DEFAULT_APPARMOR] = "default_apparmor",
        [TRAIT_DEFAULT_SYSCTLS] = "default_sysctls",
        [TRAIT_SETUID] = "setuid",
        [TRAIT_RAW_SOCKETS] = "raw_sockets",
        [TRAIT_POD_LIMITS] = "pod_limits",
        [TRAIT_PIDS_LIMIT] = "pids_limit",
        [TRAIT_PATH_MASKS] = "path_masks",
        [TRAIT_APPARMOR] = "apparmor",
        [TRAIT_SELINUX] = "selinux",
        [TRAIT_SYSCTLS] = "sysctls",
        [TRAIT_DEVICES] = "devices",
        [TRAIT_CONTAINER_LIMITS] = "container_limits",
        [TRAIT_CONTAINER_HOOKS] = "container_hooks",
        [TRAIT_SHARED_NAMESPACES] = "shared_namespaces",
        [TRAIT_MOUNT_ATTRIBUTES] = "mount_attributes",
        [TRAIT_KERNEL_TUNING] = "kernel_tuning",
    };
    return names[trait];
}

/* The word `stock` stands for the differences that engines' default bundles have. */
static int read_traits(const struct field *list, const char *what, uint32_t choices, uint32_t *set, struct error *err)
{
    struct names known = {0}, given = {0};
    if (!field_present(list))
        return 0;
    if (choices & STOCK_TRAITS)
        names_add(list->document->arena, &known, "stock");
    for (enum trait trait = 0; trait < TRAIT_COUNT; trait++)
        if (choices >> trait & 1)
            names_add(list->document->arena, &known, trait_name(trait));
    if (read_known_names(list, what, &known, &given, err) < 0)
        return -1;
    *set = names_contain(&given, "stock") ? STOCK_TRAITS : 0;
    for (enum trait trait = 0; trait < TRAIT_COUNT; trait++)
        *set |= (uint32_t)names_contain(&given, trait_name(trait)) << trait;
    return 0;
}

int read_class_oci(const struct field *map, struct runtime_class *class, struct error *err)
{
    class->oci.accepted = STOCK_TRAITS;
    if (field_map(map, KEYS("annotations", "allow", "accept"), err) < 0 ||
        field_strings(MEMBER(map, "annotations"), LIST_ENTRIES_MAX, &class->oci.annotations, err) < 0 ||
        read_traits(MEMBER(map, "allow"), "kind of host access", HOST_ACCESS_TRAITS, &class->oci.allowed, err) < 0)
        return -1;
    return read_traits(MEMBER(map, "accept"), "difference", DIFFERENCE_TRAITS, &class->oci.accepted, err);
}

/* Accepts {KEY: PATTERN}, "KEY=PATTERN", or "KEY" for any value. */
static int read_annotation_tests(const struct field *field, struct oci_rule *rule, struct error *err)
{
    struct arena *arena = field->document->arena;
    struct names texts = {0};
    if (!field_is(field, NODE_MAP) && read_one_or_more(field, &texts, err) < 0)
        return -1;
    for (size_t i = 0; i < texts.count; i++) {
        size_t length = strcspn(texts.items[i], "=");
        names_add(arena, &rule->annotation_keys, arena_copy(arena, texts.items[i], length));
        names_add(arena, &rule->annotation_values, texts.items[i][length] ? texts.items[i] + length + 1 : "*");
    }
    for (size_t i = 0; field_is(field, NODE_MAP) && i < field_count(field); i++) {
        struct field entry = field_at(field, i);
        const char *pattern = "";
        if (field_require(&entry, err) < 0 || field_string(&entry, &pattern, err) < 0)
            return -1;
        names_add(arena, &rule->annotation_keys, entry.key);
        names_add(arena, &rule->annotation_values, pattern);
    }
    return 0;
}

static int read_rule(const struct policy *policy, const struct field *entry, struct oci_rule *rule, struct error *err)
{
    struct field match = field_get(entry, "match");
    size_t role = 0;
    if (field_map(entry, KEYS("match", "role"), err) < 0 || field_require(&match, err) < 0 ||
        field_map(&match, KEYS("namespace", "image", "annotation"), err) < 0 ||
        read_one_or_more(MEMBER(&match, "namespace"), &rule->namespaces, err) < 0 ||
        read_one_or_more(MEMBER(&match, "image"), &rule->images, err) < 0 ||
        read_annotation_tests(MEMBER(&match, "annotation"), rule, err) < 0 ||
        field_require(MEMBER(entry, "role"), err) < 0 ||
        field_choice(MEMBER(entry, "role"), "role", &policy->role_names, &role, err) < 0)
        return -1;
    if (!rule->namespaces.count && !rule->images.count && !rule->annotation_keys.count)
        return field_fail(&match, err, "give at least one of namespace, image and annotation");
    rule->role = &policy->roles[role];
    return 0;
}

int read_oci_rules(struct policy *policy, const struct field *section, struct error *err)
{
    if (field_list(section, SECTION_ENTRIES_MAX, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(section); i++) {
        struct field entry = field_at(section, i);
        if (read_rule(policy, &entry, ARENA_PUSH(&policy->arena, policy->oci_rules, policy->oci_rule_count), err) < 0)
            return -1;
    }
    return 0;
}
