/* A config.json that an engine wrote. Only what runtier decides by is checked here; the runtime checks the rest. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/policy/placement.h"

enum { SPEC_BYTES_MAX = 16 << 20 };

enum pod_part { POD_NONE, POD_SANDBOX, POD_MEMBER };

struct container_spec {
    const struct node *tree;
    enum pod_part part;
    const char *sandbox_id; /* of a member */
    struct applicant applicant;
};

/* Changes `text`. */
int spec_parse(struct arena *arena, const char *id, struct buffer *text, struct container_spec *spec,
               struct error *err);

/* Patterns for the annotations by which a bundle could reconfigure a runtime. */
struct names spec_steering_annotations(void);
/* Without those, but for the `allowed` ones. Lists the others in `dropped`. */
const struct node *spec_without_steering(struct arena *arena, const struct node *tree, const struct names *allowed,
                                         struct names *dropped);
/* With its pod annotations replaced by containerd's, which every runtime knows. */
const struct node *spec_with_pod(struct arena *arena, const struct node *tree, enum pod_part part,
                                 const char *sandbox_id);
/* With absolute paths, so that it means the same outside the directory `bundle`. */
const struct node *spec_moved_from(struct arena *arena, const struct node *tree, const char *bundle);
/* Whether this linux.resources has such a limit. */
bool spec_limits_memory_or_cpu(const struct node *resources);
/* With every path to a namespace of the process `from` leading to that of `to`. */
const struct node *spec_with_namespaces_of(struct arena *arena, const struct node *tree, int from, int to);
