/*
 * What runtier-oci remembers of a container between invocations. The record is in ROOT/ID@runtier, a name that no
 * container can have, because the runtimes keep their own state in the same ROOT.
 */
#pragma once

#include "cmd/oci/bundle/container_spec.h"
#include "cmd/oci/containers/command_line.h"

struct container {
    struct arena *arena;
    const char *root, *id, *path;

    const char *role, *tier, *class_name, *backend_name;
    const char *program, *class_config;
    uint64_t start_timeout_ms;
    struct names class_args;
    const char *bundle; /* the directory that the engine gave */
    bool rewritten;     /* the runtime was given the config.json in `path` instead */
    bool may_be_privileged, host_network, systemd_cgroup;
    bool may_lose_limits; /* the policy accepts that a pod's member has no memory or CPU limit of its own */
    enum pod_part part;
    const char *sandbox_id; /* its own id, unless it is a member of a pod */
    const char *created;
    const char *namespace, *pod; /* for the audit log; NULL if the engine did not say */
    /* These are set only for a container that has a stand-in. */
    const struct node *process, *hooks, *annotations;
    const char *entry; /* the argument of runtier-enter, or NULL */
};

/* Checks the id, sets `arena`, `root`, `id` and `path`, and zeroes the other members. */
int container_init(struct arena *arena, const char *root, const char *id, struct container *container,
                   struct error *err);
/*
 * Reserves the id and writes the record, and also `config` if the bundle is rewritten. A failure leaves nothing behind.
 */
int container_save(struct container *container, const struct node *config, struct error *err);
/* Fails with ERROR_COMMAND_NOT_FOUND if there is no such container. */
int container_load(struct container *container, struct error *err);
int container_remove_record(const struct container *container, struct error *err);
int containers_list(struct arena *arena, const char *root, struct names *ids, struct error *err);

/* Returns the directory that the container's runtime is given as its bundle. */
const char *container_runtime_bundle(const struct container *container);
const char *container_file(const struct container *container, const char *name);
/* The file must not exist yet. */
int write_json_file(const char *path, const struct node *tree, struct error *err);
int read_json_file(struct arena *arena, const char *path, const struct node **tree, struct error *err);
