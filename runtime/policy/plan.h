/*
 * What will run, and under which rules. A plan is plain data, made from a request and a policy alone and never
 * changed after. It borrows from both, so they must outlive it. Each `rule` says what set the value beside it.
 */
#pragma once

#include "runtime/policy/policy.h"

/* The job's seccomp filter allows only what the base and all the files allow. */
struct seccomp_plan {
    enum seccomp_base base;
    struct names files;
};

struct plan {
    struct arena arena;
    const struct policy *policy;
    const struct request *request;

    const struct role *role;
    const struct tier *tier;
    const char *image;
    const char *role_rule, *tier_rule, *image_rule;

    struct limits limits, max_limits;
    const char *limit_rules[LIMIT_COUNT], *max_limit_rules[LIMIT_COUNT];
    struct seccomp_plan seccomp;
    const char *seccomp_rule;

    struct destinations network;
    struct names secrets;
    const char *network_rule, *secrets_rule;

    const struct language *language; /* NULL for a command */
    struct names argv, env;
    struct input_file *files; /* the code among them */
    size_t file_count;
};

/* After a refusal, `role` is set if it was found; free the plan either way. */
int plan_make(struct plan *plan, const struct policy *policy, const struct request *request, struct error *err);
void plan_free(struct plan *plan);

/* The settings whose `seccomp` a role starts from. */
const struct settings *role_seccomp_settings(const struct policy *policy, const struct role *role);
/* Such as ["default", "/etc/runtier/extra.json"]. */
struct names seccomp_plan_names(struct arena *arena, const struct seccomp_plan *seccomp);
