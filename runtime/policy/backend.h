/* What a backend is and what it can do. The rows are in backends/, and nothing else tests a backend's name. */
#pragma once

#include "runtime/base/state.h"
#include "runtime/policy/policy.h"
#include "runtime/wire/layout.h"

struct backend {
    const char *name;
    enum kernel kernel;
    const struct sandbox_operations *operations; /* see runtime/sandbox/sandbox.h */

    /*
     * Its sandboxes are Pods on other machines. Those pull the image themselves, only the init can say what a sandbox
     * uses, and the CPU limit is fixed at the start too. This host needs neither root nor a cgroup for them.
     */
    bool is_remote;
    /* If a class chooses its kernel: the backend's row for each value of enum kernel. */
    const struct backend *const *by_kernel;

    bool takes_config;
    /* The memory limit is given to the runtime too, and cannot be changed afterwards. */
    bool sets_limits_at_start;
    /* The job's writes to its root reach a layer that is capped by `disk`, and fail when that is full. */
    bool writable_root;
    /* The job's processes are not one host task each, so the init enforces `pids` with RLIMIT_NPROC. */
    bool init_limits_processes;
    /* How many of the job's processes its kernel leaves out when it applies RLIMIT_NPROC. */
    uint64_t uncounted_processes;
    /* A class's defaults. A timeout of 0 stands for the usual one. */
    uint64_t overhead_memory, start_timeout_ms;
    /* Flags, without dashes, that a class's `args` may not set. NULL-terminated. */
    const char *const *reserved_flags;

    /* Finds the program without running it, or says what is missing and how to get it. */
    int (*probe)(struct arena *arena, const struct runtime_class *class, const char **program, struct error *err);
    /* NULL if it never can. Without a veth, the init relays the job's connections. `state` may be NULL. */
    bool (*takes_veth)(const char *program, const struct state *state);
    /* Says what the host lacks, for a class that fails or takes no veth. It may run programs, and may be NULL. */
    void (*diagnose)(struct arena *arena, const struct runtime_class *class, struct names *lacks);
};

static inline bool backend_takes_veth(const struct runtime_class *class, const char *program, const struct state *state)
{
    return class->backend->takes_veth && class->backend->takes_veth(program, state);
}
