/* The one way from a plan to a result, shared by every entrance. */
#pragma once

#include "runtime/audit/log.h"
#include "runtime/sandbox/supervisor.h"

/* What runs on this host have in common. */
struct engine {
    struct arena arena;
    const char *state_path;
    struct mount_table mounts;
    struct state state;
    struct audit_log audit;
};

/* Only looks at the host. Close the engine whether or not this fails. */
int engine_survey(struct engine *engine, const char *state_path, struct error *err);
/* Opens the state directory and the audit log, making them if need be. `policy` may be NULL. */
int engine_open(struct engine *engine, const struct policy *policy, struct error *err);
void engine_close(struct engine *engine);

/* Refuses a plan that asks for something that nothing here can enforce. */
int engine_check_enforceable(const struct plan *plan, struct error *err);
/* The first class of the tier whose program is there. Runs nothing. */
int engine_first_installed(struct arena *arena, const struct tier *tier, const struct runtime_class **class,
                           const char **program, struct error *err);

/* Runs the plan on the first class of its tier that works, and audits it. The result always gets a verdict. */
void engine_run(struct engine *engine, const struct plan *plan, const struct job_io *io, struct result *result);
/* Runs a plan on one class, unaudited, and waits for the teardown. `kernel` is what its init reported. */
void engine_try_class(struct engine *engine, const struct plan *plan, const struct runtime_class *class,
                      struct result *result, struct kernel_identity *kernel);

void result_describe_plan(struct result *result, const struct plan *plan);
