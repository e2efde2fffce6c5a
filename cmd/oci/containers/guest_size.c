#include "cmd/oci/containers/guest_size.h"

#include <inttypes.h>
#include <stdlib.h>

#include "runtime/base/node_edit.h"

#define CRI "io.kubernetes.cri."

/* This is more than any machine has. Engines write such a number, or a negative one, to mean no limit. */
#define NO_LIMIT (UINT64_C(1) << 50)

static uint64_t requested_limit(const struct node *config, enum pod_part part, const char *annotation,
                                const char *resource, const char *key)
{
    uint64_t value = part == POD_SANDBOX
                         ? strtoull(node_text(node_get(config, "annotations"), annotation, ""), NULL, 10)
                         : node_unsigned(node_find(config, KEYS("linux", "resources", resource, key)), 0);
    return value < NO_LIMIT ? value : 0;
}

static const struct node *with_annotation(struct arena *arena, const struct node *config, const char *key,
                                          const char *text)
{
    return node_with_path(arena, config, KEYS("annotations", key), node_of_text(arena, text));
}

const struct node *with_guest_size(struct arena *arena, const struct node *config, enum pod_part part,
                                   const struct backend *backend)
{
    uint64_t memory = requested_limit(config, part, CRI "sandbox-memory", "memory", "limit");
    uint64_t quota = requested_limit(config, part, CRI "sandbox-cpu-quota", "cpu", "quota");
    uint64_t period = requested_limit(config, part, CRI "sandbox-cpu-period", "cpu", "period");
    /*
     * With neither limit, the VM gets the configuration's default_memory. With only a CPU limit, it would get 32 MiB.
     */
    if (part == POD_MEMBER || (!memory && !quota))
        return config;
    memory = memory ? guest_size_for(memory) : local_runtime_of(backend)->guest_memory;
    /* Only a pod's sandbox can state the VM's size separately from its own limit, so the container is marked as one. */
    config = with_annotation(arena, config, CRI "container-type", "sandbox");
    config = with_annotation(arena, config, CRI "sandbox-memory", arena_format(arena, "%" PRIu64, memory));
    config = with_annotation(arena, config, CRI "sandbox-cpu-quota", arena_format(arena, "%" PRIu64, quota));
    return with_annotation(arena, config, CRI "sandbox-cpu-period",
                           arena_format(arena, "%" PRIu64, period ? period : 100000));
}
