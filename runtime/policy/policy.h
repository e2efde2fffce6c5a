/* A policy that has been read and checked. It never changes after that; its arena holds all that it points to. */
#pragma once

#include "runtime/base/digest.h"
#include "runtime/policy/audit_settings.h"
#include "runtime/policy/egress_settings.h"
#include "runtime/policy/request.h"
#include "runtime/policy/server_settings.h"

#define HOST_IMAGE "host"

enum { POLICY_BYTES_MAX = 16 << 20 };

struct backend;

/* Where a class's Pods are made. Any but the image may be NULL. */
struct cluster_settings {
    const char *runtime_class_name, *namespace, *kubeconfig, *init_image;
};

/* The values of enum kernel, as a policy writes them. The list ends in NULL. */
extern const char *const kernel_names[];

struct runtime_class {
    const char *name;
    const struct backend *backend;
    const char *path, *config; /* NULL unless the policy gives them */
    struct names args;
    uint64_t overhead_memory, overhead_cpus, start_timeout_ms;
    struct cluster_settings cluster;
    /* What an engine's container may do on this class. `allowed` and `accepted` are sets of enum trait. */
    struct {
        struct names annotations; /* patterns */
        uint32_t allowed, accepted;
    } oci;
};

enum seccomp_base { SECCOMP_BASE_NONE, SECCOMP_BASE_DEFAULT, SECCOMP_BASE_STRICT };

struct seccomp_choice {
    bool set;
    enum seccomp_base base;
    const char *file;       /* absolute; added to the base */
    const char *written_in; /* the policy's file that has this setting */
    unsigned line;
};

/* The settings that may appear at the top of a policy, on a tier or on a role. */
struct settings {
    const char *place; /* such as "roles.coder." */
    struct limits limits, max_limits;
    struct seccomp_choice seccomp;
};

struct tier {
    const char *name;
    size_t rank; /* 0 is the weakest */
    const struct runtime_class **classes;
    size_t class_count;
    struct settings settings;
};

struct host_mount {
    const char *source, *path;
};

struct host_mounts {
    struct host_mount *items;
    size_t count;
};

struct approval_rule {
    struct names command; /* empty if approval is asked for on the terminal */
    uint64_t timeout_ms;
};

/* Which of a session's ports its caller may reach. */
struct port_rule {
    bool is_limited; /* if not, any */
    unsigned *items;
    size_t count;
};

/* The greatest account that a role's jobs may have. Each value allows all that an earlier one does. */
enum role_user { ROLE_USER_AGENT, ROLE_USER_IMAGE, ROLE_USER_ROOT };
/* As a policy writes them. The list ends in NULL. */
extern const char *const role_user_names[];

struct role {
    const char *name;
    const char *description; /* NULL for none */
    struct variables env;
    const struct tier *tier;
    struct settings settings;
    const char *image;
    struct names images; /* names, patterns and digests */
    bool writable_root;
    bool shared_batches; /* the jobs of one batch may use a sandbox in turn */
    enum role_user user;
    bool workspace_in_memory; /* a session's files; those of a single job always are */
    struct host_mounts mounts;
    struct destinations network;
    struct names secrets;
    struct port_rule ports;
    struct approval_rule approval;
    struct pool_settings pool;
    bool needs_approval, keep_code, keep_output;
};

enum condition { CONDITION_ANY, CONDITION_TRUE, CONDITION_FALSE };

/* An `escalate` rule applies when all its conditions hold. An empty list is no condition. */
struct escalation {
    enum condition network, secrets;
    struct names secret_names, languages, images;
    const struct tier *tier;
};

/* An `oci` rule matches a container that passes all its tests. The lists hold patterns; an empty list is no test. */
struct oci_rule {
    struct names namespaces, images;
    struct names annotation_keys, annotation_values; /* parallel; the keys are exact */
    const struct role *role;
};

struct language {
    const char *name, *extension;
    struct names aliases, command;
    struct variables env;
};

struct secret {
    const char *name;
    struct secret_source source;
    const char *variable;      /* the variable in which the job gets the value, or the route's URL */
    const struct route *route; /* NULL if the job gets the value */
    bool is_masked;
};

struct policy_file {
    const char *name; /* relative to the main file's directory, or absolute */
    const char *path;
    struct bytes text;
};

struct policy {
    struct arena arena;
    const char *name;          /* for messages */
    const char *path;          /* NULL for the built-in policy */
    struct policy_file *files; /* the main one, and then those that it includes */
    size_t file_count;
    struct names include_patterns; /* absolute, for glob; empty unless it was read from disk */
    struct digest digest;          /* of all those files */
    const struct node *tree;       /* with the included and the built-in parts filled in */

    /* Each list of names runs parallel to its array. */
    struct names class_names, tier_names, role_names, secret_names;
    struct runtime_class *classes;
    struct tier *tiers;
    struct role *roles;
    struct secret *secrets;

    const struct role *default_role;
    struct settings settings, built_in;
    struct escalation *escalations;
    size_t escalation_count;
    struct oci_rule *oci_rules;
    size_t oci_rule_count;
    struct language *languages;
    size_t language_count;
    struct egress_settings egress;
    struct server_settings server;
    struct audit_settings audit;
    struct names warnings;
};

/* `backends` is NULL-terminated. With no `path`, reads the system's policy if it exists, else the built-in one. */
int policy_load(struct policy *policy, const char *path, const struct backend *const *backends, struct error *err);
/*
 * `path` must be absolute or NULL: relative paths in the policy are resolved against its directory. It reads no file,
 * and so refuses `include`.
 */
int policy_parse(struct policy *policy, const char *path, struct buffer *text, const struct backend *const *backends,
                 struct error *err);
/* These carry a policy's files to another process, which must not read them again since they may have changed. */
void policy_pack(const struct policy *policy, struct buffer *out);
int policy_unpack(struct policy *policy, const char *path, const struct buffer *packed,
                  const struct backend *const *backends, struct error *err);
void policy_free(struct policy *policy);

/* The policy must have a secret of that name. */
const struct secret *policy_find_secret(const struct policy *policy, const char *name);
/* Finds a language by its name or an alias, in any letter case. */
const struct language *policy_find_language(const struct policy *policy, const char *name);
struct names policy_language_names(struct arena *arena, const struct policy *policy);
int role_check_port(const struct role *role, unsigned port, struct error *err);

/* A tier's classes are either all remote or all on this host. */
bool tier_is_remote(const struct tier *tier);
/* Whether all of its classes are remote. */
bool policy_is_remote(const struct policy *policy);
/* The class's `scheduling` as Kubernetes takes it, or NULL. */
const struct node *class_scheduling(struct arena *arena, const struct policy *policy,
                                    const struct runtime_class *class);
bool is_kubernetes_name(const char *name, bool may_have_dots);
