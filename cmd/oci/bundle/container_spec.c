#include "cmd/oci/bundle/container_spec.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/field.h"
#include "runtime/base/json.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"

/* The annotations that name a container's pod: first containerd's, then those of CRI-O and Podman. */
static const struct dialect {
    const char *type, *sandbox, *namespace, *image, *pod;
} dialects[] = {
    {"io.kubernetes.cri.container-type", "io.kubernetes.cri.sandbox-id", "io.kubernetes.cri.sandbox-namespace",
     "io.kubernetes.cri.image-name", "io.kubernetes.cri.sandbox-name"},
    {"io.kubernetes.cri-o.ContainerType", "io.kubernetes.cri-o.SandboxID", "io.kubernetes.pod.namespace",
     "io.kubernetes.cri-o.ImageName", "io.kubernetes.pod.name"},
};

static int read_pod(const struct node *annotations, const char *id, struct container_spec *spec, struct error *err)
{
    const struct dialect *containerd = &dialects[0], *crio = &dialects[1], *dialect = containerd;
    /* CRI-O passes on a pod's own annotations, so the pod's author could have forged containerd's. */
    if (node_get(annotations, crio->type)) {
        dialect = crio;
        if (node_get(annotations, containerd->type))
            return fail(err, ERROR_INVALID_REQUEST, "it has both the annotations %s and %s; remove one",
                        containerd->type, crio->type);
    }
    const char *type = node_text(annotations, dialect->type, NULL);
    const char *sandbox = node_text(annotations, dialect->sandbox, NULL);
    spec->pod = node_text(annotations, dialect->pod, NULL);
    spec->input = (struct placement_input){.namespace = node_text(annotations, dialect->namespace, NULL),
                                           .image = node_text(annotations, dialect->image, NULL),
                                           .annotations = annotations};
    if (type && strcmp(type, "sandbox") != 0 && strcmp(type, "container") != 0)
        return fail(err, ERROR_INVALID_REQUEST, "the annotation %s is \"%.100s\"; write sandbox or container",
                    dialect->type, type);
    if (type && (strcmp(type, "sandbox") == 0 || (sandbox && strcmp(sandbox, id) == 0))) {
        spec->part = POD_SANDBOX;
    } else if (type && sandbox) {
        spec->part = POD_MEMBER;
        spec->sandbox_id = sandbox;
    }
    return 0;
}

int spec_parse(struct arena *arena, const char *id, struct buffer *text, struct container_spec *spec, struct error *err)
{
    const struct document document = {.name = "config.json", .code = ERROR_INVALID_REQUEST, .arena = arena};
    *spec = (struct container_spec){0};
    if (json_parse(arena, text, &spec->tree, err) < 0)
        return fail_within(err, "config.json");
    struct field root = field_root(&document, spec->tree), annotations = field_get(&root, "annotations");
    struct field linux_section = field_get(&root, "linux");
    if (field_require(&root, err) < 0 || field_map(&root, NULL, err) < 0 || field_map(&annotations, NULL, err) < 0 ||
        field_map(MEMBER(&root, "process"), NULL, err) < 0 || field_map(&linux_section, NULL, err) < 0 ||
        field_list(MEMBER(&linux_section, "namespaces"), 64, err) < 0 ||
        field_list(MEMBER(&root, "mounts"), 10000, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(&annotations); i++) {
        struct field entry = field_at(&annotations, i);
        const char *value;
        size_t length;
        if (field_bytes(&entry, &value, &length, err) < 0)
            return -1;
    }
    return read_pod(annotations.node, id, spec, err);
}

/* Returns patterns for the annotations with which a bundle could reconfigure its runtime. */
static struct names spec_runtime_annotations(void)
{
    static const char *const patterns[] = {
        "dev.gvisor.*",         "run.oci.*",  "module.wasm.image/*",    "io.katacontainers.*",
        "io.containerd.runc.*", "org.criu.*", "org.systemd.property.*", NULL,
    };
    return names_of(patterns);
}

const struct node *spec_without_runtime_annotations(struct arena *arena, const struct node *tree,
                                                    const struct names *allowed, struct names *dropped)
{
    /* CRI-O and Podman write these annotations themselves, to say when a container's unit is stopped and collected. */
    const struct names engines_own =
        names_of(KEYS("org.systemd.property.CollectMode", "org.systemd.property.TimeoutStopUSec",
                      "org.systemd.property.DefaultDependencies", "org.systemd.property.After"));
    const struct names runtime_annotations = spec_runtime_annotations();
    const struct node *annotations = node_get(tree, "annotations");
    struct node *kept = arena_alloc(arena, 1, sizeof(*kept));
    kept->kind = NODE_MAP;
    for (size_t i = 0; i < node_count(annotations); i++) {
        const char *key = annotations->members[i].key;
        if (matches_a_pattern(&runtime_annotations, key) && !matches_a_pattern(allowed, key) &&
            !names_contain(&engines_own, key))
            names_add(arena, dropped, key);
        else
            *ARENA_PUSH(arena, kept->members, kept->count) = annotations->members[i];
    }
    return kept->count == node_count(annotations) ? tree : node_with(arena, tree, "annotations", kept);
}

const struct node *spec_with_pod(struct arena *arena, const struct node *tree, enum pod_part part,
                                 const char *sandbox_id)
{
    const struct node *annotations = node_get(tree, "annotations");
    for (size_t i = 0; i < COUNT_OF(dialects); i++)
        annotations =
            node_with(arena, node_with(arena, annotations, dialects[i].type, NULL), dialects[i].sandbox, NULL);
    if (part != POD_NONE) {
        const struct node *type = node_of_text(arena, part == POD_SANDBOX ? "sandbox" : "container");
        annotations = node_with(arena, annotations, dialects[0].type, type);
        annotations = node_with(arena, annotations, dialects[0].sandbox, node_of_text(arena, sandbox_id));
    }
    return node_with(arena, tree, "annotations", annotations);
}

static const struct node *with_absolute(struct arena *arena, const struct node *map, const char *key, const char *base)
{
    const char *path = node_text(map, key, NULL);
    if (!path || path[0] == '/')
        return map;
    return node_with(arena, map, key, node_of_text(arena, arena_format(arena, "%s/%s", base, path)));
}

const struct node *spec_with_absolute_paths(struct arena *arena, const struct node *tree, const char *bundle)
{
    const struct node *mounts = node_get(tree, "mounts");
    struct node *moved = arena_alloc(arena, 1, sizeof(*moved));
    moved->kind = NODE_LIST;
    for (size_t i = 0; i < node_count(mounts); i++) {
        const struct node *mount = mounts->members[i].value;
        struct names options = node_names(arena, node_get(mount, "options"));
        bool binds = strcmp(node_text(mount, "type", ""), "bind") == 0 || names_contain(&options, "bind") ||
                     names_contain(&options, "rbind");
        ARENA_PUSH(arena, moved->members, moved->count)->value =
            binds ? with_absolute(arena, mount, "source", bundle) : mount;
    }
    tree = node_with(arena, tree, "mounts", moved);
    const struct node *root = with_absolute(arena, node_get(tree, "root"), "path", bundle);
    /* Newer releases of runsc refuse a root whose path has a symlink, "." or "..". */
    AUTO_FREE char *plain = realpath(node_text(root, "path", ""), NULL);
    if (plain)
        root = node_with(arena, root, "path", node_of_text(arena, arena_string(arena, plain)));
    return node_with(arena, tree, "root", root);
}

bool spec_limits_memory_or_cpu(const struct node *resources)
{
    return node_unsigned(node_find(resources, KEYS("memory", "limit")), 0) ||
           node_unsigned(node_find(resources, KEYS("cpu", "quota")), 0);
}

const struct node *spec_with_namespaces_of(struct arena *arena, const struct node *tree, int from, int to)
{
    const struct node *namespaces = node_find(tree, KEYS("linux", "namespaces")), *changed = NULL;
    const char *prefix = arena_format(arena, "/proc/%d/ns/", from);
    for (size_t i = 0; i < node_count(namespaces); i++) {
        const struct node *entry = namespaces->members[i].value;
        const char *path = node_text(entry, "path", "");
        if (starts_with(path, prefix))
            entry = node_with(arena, entry, "path",
                              node_of_text(arena, arena_format(arena, "/proc/%d/ns/%s", to, path + strlen(prefix))));
        changed = node_appended(arena, changed, entry);
    }
    return node_with_path(arena, tree, KEYS("linux", "namespaces"), changed);
}
