/*
 * A plan says what will run, and under which rules. It is plain data, made from a request and a policy alone and never
 * changed afterwards. It borrows from both, so they must outlive it. Each `rule` member says what set the corresponding
 * value.
 */
#pragma once

#include "runtime/policy/image_names.h"
#include "runtime/policy/policy.h"

/* The job's seccomp filter allows only what the base and all the files allow. */
struct seccomp_plan {
    enum seccomp_base base;
    struct names files;
};

/* The part of a plan that is fixed when the sandbox starts. Backends and bundles see only this part. */
struct sandbox_plan {
    const struct policy *policy;
    const struct role *role;
    const struct tier *tier;
    const char *image;
    struct digest image_digest; /* empty for `host`, and for a name that the catalog lacks */
    const char *user;           /* the account that was asked for; NULL for the role's */
    struct limits limits;
    struct seccomp_plan seccomp;
    struct destinations network;
    struct names secrets;
};

/* The part of a plan that describes one process, which can run in any suitable sandbox. */
struct process_plan {
    const struct language *language; /* NULL for a command */
    struct names argv, env;
    size_t script_index;      /* where the code's file is in `argv` */
    size_t default_env_count; /* this many leading entries of `env` may be replaced by an image's */
    struct input_file *files; /* the code first, and directories last */
    size_t file_count;
    bool code_is_outside; /* the code's file is outside the workspace */
    const char *cwd;      /* NULL for `workdir` */
    const char *workdir;  /* the image's, once the plan has been given that; NULL for the workspace */
    const char *user;     /* the account that a session's job asks for; NULL for the sandbox's */
    struct terminal_size terminal;
    struct bytes input;
    struct names collect;
    uint64_t timeout_ms, output_bytes;
};

struct plan {
    struct arena arena;
    const struct request *request;
    const struct image_catalog *catalog; /* only while the plan is being made */
    struct sandbox_plan sandbox;
    struct process_plan process;

    struct limits max_limits;
    const char *role_rule, *tier_rule, *image_rule, *user_rule, *seccomp_rule, *network_rule, *secrets_rule;
    const char *limit_rules[LIMIT_COUNT], *max_limit_rules[LIMIT_COUNT];
};

/* After a refusal, `role` is set if it was found; free the plan either way. */
int plan_make(struct plan *plan, const struct policy *policy, const struct request *request, struct error *err);
/*
 * Like plan_make, but with the store's names, which are needed only during the call. Without them no stored image can
 * run.
 */
int plan_make_with_catalog(struct plan *plan, const struct policy *policy, const struct request *request,
                           const struct image_catalog *catalog, struct error *err);
/*
 * Returns a shallow copy of the plan with its image's variables added. The copy borrows from the plan and `arena`, and
 * must not be freed.
 */
struct plan plan_with_image_env(struct arena *arena, const struct plan *plan, const struct names *image_env);
/* Moves the code out of the workspace, in such a copy. */
void plan_move_code_outside(struct arena *arena, struct process_plan *plan);
void plan_free(struct plan *plan);

/* Returns the job's account as it was asked for or, failing that, the role's `user`. */
const char *plan_user(const struct plan *plan);
/* Returns where the process starts, which may be relative to the workspace. */
const char *plan_directory(const struct process_plan *plan);
/* Returns the memory that the process's files take in the sandbox. */
uint64_t plan_file_bytes(const struct process_plan *plan);
/* Returns whether the plan has a network destination or a route. */
bool plan_needs_broker(const struct sandbox_plan *plan);
/* Returns the variable's index in `env`, or -1. */
long plan_find_variable(const struct process_plan *plan, const char *name);
void plan_write_mounts(struct json *json, const struct sandbox_plan *plan);

/* Returns the settings that give a role its `seccomp`: its own, its tier's, the policy's or the built-in ones. */
const struct settings *role_seccomp_settings(const struct policy *policy, const struct role *role);
/* Returns a list such as ["default", "/etc/runtier/extra.json"]. */
struct names seccomp_plan_names(struct arena *arena, const struct seccomp_plan *seccomp);
