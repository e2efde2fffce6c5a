/* Finds the traits of an engine's bundle: the things that it asks for which a policy may allow or refuse. */
#pragma once

#include "cmd/oci/bundle/container_spec.h"
#include "runtime/policy/traits.h"

struct traits {
    uint32_t set;
    const char *evidence[TRAIT_COUNT]; /* for each trait in the set, what the bundle asks for, in words */
};

/* `sandbox_pid` is the process whose namespaces are those of the container's pod, or 0. */
struct traits traits_of(struct arena *arena, const struct container_spec *spec, int sandbox_pid);
/* Returns a capability of the OCI process that amounts to being privileged, or NULL if it has none. */
const char *privileged_capability(struct arena *arena, const struct node *process);
