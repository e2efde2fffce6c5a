/* The keys of a runtime class whose sandboxes are Pods. */
#include <string.h>

#include "runtime/base/node_edit.h"
#include "runtime/policy/backend.h"
#include "runtime/policy/image_names.h"
#include "runtime/policy/policy_sections.h"

#define DEFAULT_INIT_IMAGE "localhost/runtier:latest"

enum { LABEL_MAX = 63, SUBDOMAIN_MAX = 253 };

const char *const kernel_names[] = {[KERNEL_HOST] = "host", [KERNEL_USERSPACE] = "gvisor", [KERNEL_GUEST] = "vm", NULL};

bool is_kubernetes_name(const char *name, bool may_have_dots)
{
    size_t length = strlen(name);
    const char *allowed = &".-abcdefghijklmnopqrstuvwxyz0123456789"[!may_have_dots];
    return length && length <= (may_have_dots ? SUBDOMAIN_MAX : LABEL_MAX) && strspn(name, allowed) == length &&
           !strchr(".-", name[0]) && !strchr(".-", name[length - 1]);
}

static int read_object_name(const struct field *field, bool may_have_dots, const char **name, struct error *err)
{
    if (field_name(field, name, err) < 0)
        return -1;
    if (*name && !is_kubernetes_name(*name, may_have_dots))
        return field_fail(field, err, "Kubernetes allows no name \"%.100s\"; use lower-case letters, digits and -",
                          *name);
    return 0;
}

static int refuse_keys(const struct field *entry, const char *const *keys, const char *reason, struct error *err)
{
    for (; *keys; keys++)
        if (field_present(MEMBER(entry, *keys)))
            return field_fail(MEMBER(entry, *keys), err, "%s; remove it", reason);
    return 0;
}

static int check_scheduling(const struct field *scheduling, struct error *err)
{
    struct field tolerations = field_get(scheduling, "tolerations");
    if (field_map(MEMBER(scheduling, "nodeSelector"), NULL, err) < 0 ||
        field_list(&tolerations, LIST_ENTRIES_MAX, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(&tolerations); i++) {
        struct field toleration = field_at(&tolerations, i);
        if (field_map(&toleration, KEYS("key", "operator", "value", "effect", "tolerationSeconds"), err) < 0)
            return -1;
    }
    return 0;
}

int read_class_cluster(struct policy *policy, const struct field *entry, struct runtime_class *class, struct error *err)
{
    struct cluster_settings *cluster = &class->cluster;
    struct field kernel = field_get(entry, "kernel"), image = field_get(entry, "init_image");
    const struct names kernels = names_of(kernel_names);
    size_t index = 0;
    if (!class->backend->is_remote)
        return refuse_keys(entry, KEYS("runtime_class_name", "kernel", "namespace", "kubeconfig", "init_image"),
                           "only the backend kubernetes has this key", err);
    if (refuse_keys(entry, KEYS("path", "args", "config", "oci"), "the nodes' own runtime starts a Pod", err) < 0)
        return -1;
    if (!field_present(&kernel))
        return field_fail(entry, err, "say which kernel its Pods must have: add `kernel: host`, `gvisor` or `vm`");
    cluster->init_image = DEFAULT_INIT_IMAGE;
    if (field_choice(&kernel, "kernel", &kernels, &index, err) < 0 ||
        read_object_name(MEMBER(entry, "runtime_class_name"), true, &cluster->runtime_class_name, err) < 0 ||
        read_object_name(MEMBER(entry, "namespace"), false, &cluster->namespace, err) < 0 ||
        read_host_path(policy, MEMBER(entry, "kubeconfig"), &cluster->kubeconfig, err) < 0 ||
        field_name(&image, &cluster->init_image, err) < 0 || check_scheduling(MEMBER(entry, "scheduling"), err) < 0)
        return -1;
    if (!image_name_is_valid(cluster->init_image))
        return field_fail(&image, err, "\"%.200s\" is not an image's reference", cluster->init_image);
    class->backend = class->backend->by_kernel[index];
    return 0;
}

/* YAML lets a label be written as true or 3, but Kubernetes wants a string. */
static const struct node *with_strings(struct arena *arena, const struct node *node)
{
    const struct node *copy = NULL;
    if (node->kind < NODE_LIST)
        return node->kind == NODE_NULL ? NULL : node_of_text(arena, node->text);
    for (size_t i = 0; i < node->count; i++) {
        const struct member *member = &node->members[i];
        bool numeric = member->key && strcmp(member->key, "tolerationSeconds") == 0;
        const struct node *value = numeric ? member->value : with_strings(arena, member->value);
        copy = member->key ? node_with(arena, copy, member->key, value) : node_appended(arena, copy, value);
    }
    return copy;
}

const struct node *class_scheduling(struct arena *arena, const struct policy *policy, const struct runtime_class *class)
{
    const struct node *written = node_find(policy->tree, KEYS("runtime_classes", class->name, "scheduling"));
    return written ? with_strings(arena, written) : NULL;
}

bool tier_is_remote(const struct tier *tier)
{
    return tier->class_count && tier->classes[0]->backend->is_remote;
}

bool policy_is_remote(const struct policy *policy)
{
    for (size_t i = 0; i < policy->class_names.count; i++)
        if (!policy->classes[i].backend->is_remote)
            return false;
    return policy->class_names.count > 0;
}
