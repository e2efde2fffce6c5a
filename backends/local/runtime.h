/* A runtime on this host: what the local sandbox needs of runc, crun, runsc or a shim beyond the backend's traits. */
#pragma once

#include "bundles/launch.h"

struct local_runtime {
    struct backend backend;
    /* For a virtual machine: how much its runtime may add to guest_size_for. */
    uint64_t guest_memory;
    /* Where the init limits the job's processes: how many host tasks to allow for that limit. */
    uint64_t (*host_tasks)(uint64_t pids);
    /*
     * Runs in a process of its own, which is in the sandbox's cgroup and the keeper's PID namespace, has private
     * mounts, and has the init's pipes as stdin and stdout. That process must exit 0 once the init is running. There
     * is no matching `stop`: the keeper ends every process that was started from here, and the mounts go with them.
     */
    int (*start)(const struct launch *launch, struct error *err);
    /* Writes a bundle into the empty directory `path`, and gives the command that runs it. NULL if it cannot. */
    int (*write_bundle)(const struct launch *launch, const char *path, const struct buffer *job, struct arena *arena,
                        struct names *command, struct names *notes, struct error *err);
};

extern const struct sandbox_operations local_operations;

/* NULL for a backend whose sandboxes are elsewhere. */
const struct local_runtime *local_runtime_of(const struct backend *backend);
bool backend_writes_bundles(const struct backend *backend);
struct host_limits host_limits_for(const struct runtime_class *class, const struct limits *limits);
