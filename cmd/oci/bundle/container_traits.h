/* Finds what in an engine's bundle a policy has a say in. */
#pragma once

#include "cmd/oci/bundle/container_spec.h"
#include "runtime/policy/traits.h"

struct traits {
    uint32_t set;
    const char *evidence[TRAIT_COUNT]; /* for each one in the set, what the bundle asks for */
};

/* `sandbox_pid` is the process whose namespaces are those of the container's pod, or 0. */
struct traits traits_of(struct arena *arena, const struct container_spec *spec, int sandbox_pid);
/* A capability of the OCI process that amounts to being privileged, or NULL. */
const char *privileged_capability(struct arena *arena, const struct node *process);
