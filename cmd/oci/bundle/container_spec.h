/*
 * Reads and rewrites the config.json that an engine wrote. Only the parts that runtier's decision depends on are
 * checked here; the runtime checks the rest.
 */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/policy/placement.h"

enum { SPEC_BYTES_MAX = 16 << 20 };

enum pod_part { POD_NONE, POD_SANDBOX, POD_MEMBER };

struct container_spec {
    const struct node *tree;
    enum pod_part part;
    const char *sandbox_id; /* set only for POD_MEMBER */
    const char *pod;        /* its name, or NULL */
    struct placement_input input;
};

/* Parsing overwrites `text`. */
int spec_parse(struct arena *arena, const char *id, struct buffer *text, struct container_spec *spec,
               struct error *err);

/* Returns `tree` without the annotations with which a bundle could reconfigure its runtime, except the `allowed` ones.
 * The removed keys are added to `dropped`. */
const struct node *spec_without_runtime_annotations(struct arena *arena, const struct node *tree,
                                                    const struct names *allowed, struct names *dropped);
/* Returns `tree` with its pod annotations replaced by containerd's, which every runtime understands. */
const struct node *spec_with_pod(struct arena *arena, const struct node *tree, enum pod_part part,
                                 const char *sandbox_id);
/* Returns `tree` with absolute paths, so that it means the same when stored outside the directory `bundle`. */
const struct node *spec_with_absolute_paths(struct arena *arena, const struct node *tree, const char *bundle);
/* `resources` is the value of linux.resources. */
bool spec_limits_memory_or_cpu(const struct node *resources);
/* Returns `tree` with each path to a namespace of the process `from` replaced by that of the process `to`. */
const struct node *spec_with_namespaces_of(struct arena *arena, const struct node *tree, int from, int to);
