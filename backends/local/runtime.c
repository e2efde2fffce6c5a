#include "backends/local/runtime.h"

#include <sys/param.h>

const struct local_runtime *local_runtime_of(const struct backend *backend)
{
    return backend->operations == &local_operations ? OWNER_OF(backend, const struct local_runtime, backend) : NULL;
}

bool backend_writes_bundles(const struct backend *backend)
{
    return local_runtime_of(backend) && local_runtime_of(backend)->write_bundle;
}

struct host_limits host_limits_for(const struct runtime_class *class, const struct limits *limits)
{
    const struct local_runtime *runtime = local_runtime_of(class->backend);
    const uint64_t init_tasks = 1, kernel_tasks_max = 4194304;
    uint64_t pids = limits->value[LIMIT_PIDS], memory = limits->value[LIMIT_MEMORY];
    /* A guest enforces the limit itself, and over time may touch all of its memory without passing it. */
    if (class->backend->kernel == KERNEL_GUEST)
        memory = guest_size_for(memory) + runtime->guest_memory;
    uint64_t tasks = class->backend->init_limits_processes ? runtime->host_tasks(pids) : pids + init_tasks;
    return (struct host_limits){
        .memory_bytes = memory + class->overhead_memory,
        .millicpus = limits->value[LIMIT_CPUS] + class->overhead_cpus,
        .tasks = MIN(tasks, kernel_tasks_max),
    };
}
