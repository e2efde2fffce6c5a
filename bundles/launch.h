/* All that a runtime on this host is told about one sandbox, and from which its bundle is made. */
#pragma once

#include "bundles/volumes/volume.h"
#include "runtime/base/mount_table.h"
#include "runtime/policy/backend.h"
#include "runtime/policy/plan.h"

enum { CGROUP_CPU_PERIOD_US = 100000 };

/* What the host must allow a sandbox: the job's limits with the class's overhead on top. */
struct host_limits {
    uint64_t memory_bytes, millicpus, tasks;
};

struct launch {
    const char *id;
    const struct sandbox_plan *plan;
    const struct runtime_class *class;
    const char *program;         /* as `probe` found it */
    const struct image *image;   /* its directories are never to be changed */
    const struct volume *volume; /* for the job's files; NULL to keep them in memory */
    const struct mount_table *mounts;
    const char *cgroup_path;
    const char *network_namespace;  /* the path of one with a veth; NULL for a new one with only loopback */
    uint32_t first_host_id;         /* what uid and gid 0 are on the host */
    int limit_files;                /* a detached mount of them; see limit_files.h */
    struct host_limits host_limits; /* for a written bundle, whose runtime has to set them */
    bool limits_may_change;
    bool remounts;  /* its views are to be replaced between jobs; see bundles/remount.h */
    int backend_fd; /* to the supervisor, for a backend that leaves a process of its own beside the sandbox */
};

/* What such a process may send there, a byte each. Once the socket closes, it has BACKEND_STOP_SECONDS to exit. */
enum backend_notice { NOTICE_OOM_KILL = 1, NOTICE_ENDED, NOTICE_MOUNT_NAMESPACE /* with its descriptor */ };
enum { BACKEND_STOP_SECONDS = 6 };

/* How large a virtual machine must be for what runs in it to have `memory` bytes. */
static inline uint64_t guest_size_for(uint64_t memory)
{
    /* A kernel takes a 64th of all memory to describe its pages, and keeps some free. */
    const uint64_t kernel_and_agent = 256 << 20;
    return memory + memory / 32 + kernel_and_agent;
}
