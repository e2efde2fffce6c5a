#include "runtime/sandbox/backend.h"

struct host_limits backend_host_limits(const struct runtime_class *class, const struct limits *limits)
{
    const uint64_t init_tasks = 1, kernel_tasks_max = 4194304;
    uint64_t pids = limits->value[LIMIT_PIDS];
    uint64_t tasks = class->backend->host_tasks ? class->backend->host_tasks(pids) : pids + init_tasks;
    return (struct host_limits){
        .memory_bytes = limits->value[LIMIT_MEMORY] + class->overhead_memory,
        .millicpus = limits->value[LIMIT_CPUS] + class->overhead_cpus,
        .tasks = tasks < kernel_tasks_max ? tasks : kernel_tasks_max,
    };
}
