/* What runs on this host have in common: its mounts, the state directory and the audit log. */
#pragma once

#include "runtime/audit/log.h"
#include "runtime/sandbox/job.h"

struct engine {
    struct arena arena;
    const char *state_path;
    struct mount_table mounts;
    struct state state;
    struct audit_log audit;
    bool is_remote;          /* set before it is opened, if it will start no sandbox on this host */
    bool gives_up_privilege; /* before its first job starts, after which it can start no other sandbox */
};

/* Only looks at the host. Close the engine whether or not this fails. */
int engine_survey(struct engine *engine, const char *state_path, struct error *err);
/* Opens the state directory and the audit log, making them if need be. `policy` may be NULL. */
int engine_open(struct engine *engine, const struct policy *policy, struct error *err);
void engine_close(struct engine *engine);

/* plan_make, with the names of the images that are in the store now. The engine need only be surveyed. */
int engine_plan(const struct engine *engine, struct plan *plan, const struct policy *policy,
                const struct request *request, struct error *err);

void result_describe_plan(struct result *result, const struct plan *plan);
