/* What the supervisor needs of a runtime. The rows are in backends/; nothing else tests a backend's name. */
#pragma once

#include "runtime/base/mount_table.h"
#include "runtime/base/state.h"
#include "runtime/policy/plan.h"
#include "runtime/secrets/secrets.h"

struct image;

/* All that a backend is told about a sandbox. */
struct launch {
    const char *id;
    const struct sandbox_plan *plan;
    const struct runtime_class *class;
    const char *program;       /* as `probe` found it */
    const struct image *image; /* its directories are never to be changed */
    const struct mount_table *mounts;
    const struct secrets *secrets; /* for the supervisor, never for a backend */
    const char *cgroup_path;
    const char *network_namespace; /* the path of one with a veth; NULL for a new one with only loopback */
    uint32_t first_host_id;        /* what uid and gid 0 are on the host */
    int limit_files;               /* a detached mount of them; see limit_files.h */
    bool limits_may_change;
    bool remounts; /* its views are to be replaced between jobs; see bundles/remount.h */
    int line;      /* to the supervisor, for a backend that leaves a process of its own beside the sandbox */
};

/* What such a process may send, a byte each. At the line's end it has BACKEND_STOP_SECONDS to clear up and exit. */
enum backend_notice { NOTICE_OOM_KILL = 1, NOTICE_ENDED, NOTICE_MOUNT_NAMESPACE /* with its descriptor */ };
enum { BACKEND_STOP_SECONDS = 6 };

struct backend {
    const char *name;
    /* The job must not be on the host's kernel; the supervisor checks that before it sends one. */
    bool own_kernel;
    bool takes_config;
    /* The memory limit goes into the bundle as well, and cannot be changed afterwards. */
    bool sets_limits_at_start;
    /* The job's writes to its root reach the stage's capped layer, and fail there when that is full. */
    bool writable_root;
    uint64_t overhead_memory;
    /* A class's default, or 0 for the usual one. */
    uint64_t start_timeout_ms;
    /* 0 unless the sandbox is a virtual machine. Then it is what its runtime may add to backend_guest_size. */
    uint64_t guest_memory;
    /* Flags, without dashes, that a class's `args` may not set. NULL-terminated. */
    const char *const *reserved_flags;

    /*
     * NULL if each of the job's processes is one task on the host, so that the pids cgroup is the limit. Otherwise the
     * init keeps the limit, and this says how many host tasks to allow for it.
     */
    uint64_t (*host_tasks)(uint64_t pids);
    /* How many of the job's processes its kernel leaves out when it applies RLIMIT_NPROC. */
    uint64_t uncounted_processes;
    /* NULL if it never can. Without a veth, the init relays the job's connections. `state` may be NULL. */
    bool (*takes_veth)(const char *program, const struct state *state);
    /* Finds the program without running it, or says what is missing and how to get it. */
    int (*probe)(struct arena *arena, const struct runtime_class *class, const char **program, struct error *err);
    /* Says what the host lacks, for a class that fails or takes no veth. It may run programs, and may be NULL. */
    void (*diagnose)(struct arena *arena, const struct runtime_class *class, struct names *lacks);
    /*
     * Runs in a process of its own, which is in the sandbox's cgroup and the keeper's PID namespace, has private
     * mounts, and has the init's channel as stdin and stdout. That process must exit 0 once the init is running. There
     * is no matching `stop`: the keeper ends every process that was started from here, and the mounts go with them.
     */
    int (*start)(const struct launch *launch, struct error *err);
    /* Writes a bundle into the empty directory `path`, and gives the command that runs it. NULL if it cannot. */
    int (*write_bundle)(const struct launch *launch, const char *path, const struct buffer *job, struct arena *arena,
                        struct names *command, struct names *notes, struct error *err);
};

/* Whether the job is on Linux itself, the host's or a guest's, rather than on an imitation of it. */
bool backend_runs_linux(const struct backend *backend);

bool backend_takes_veth(const struct runtime_class *class, const char *program, const struct state *state);

/* What the host must allow a sandbox: the job's limits with the class's overhead on top. */
struct host_limits {
    uint64_t memory_bytes, millicpus, tasks;
};

struct host_limits backend_host_limits(const struct runtime_class *class, const struct limits *limits);
/* How large a virtual machine must be for what runs in it to have `memory` bytes. */
uint64_t backend_guest_size(uint64_t memory);
