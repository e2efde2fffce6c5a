/* A sandbox, with all that it holds on the host. The plan that it is started for fixes what its jobs can see. */
#pragma once

#include "bundles/image.h"
#include "engine/engine.h"
#include "runtime/policy/pool_key.h"
#include "runtime/sandbox/warm_interpreter.h"

enum cell_use { CELL_FOR_ONE_JOB, CELL_FOR_POOL, CELL_FOR_SESSION };

struct cell {
    struct engine *engine;
    const struct plan *plan;
    struct arena arena;
    struct image image;
    struct buffer filter;
    struct secrets secrets;
    struct sandbox sandbox;
    struct waiting_python python;
    enum cell_use use;     /* set before it starts */
    struct digest sources; /* of its mounts, when it was opened */
    bool filter_is_outdated, broker_is_outdated;
};

/* Work to do while a sandbox starts. If it fails, no other class is tried. */
struct meanwhile {
    int (*work)(void *context, struct error *err);
    void *context;
};

/* Gathers what a sandbox needs, and starts nothing. Close the cell whether or not this fails. */
int cell_open(struct cell *cell, struct engine *engine, const struct plan *plan, struct error *err);
/* Starts the first class of the plan's tier that works, and waits for its init. `meanwhile` may be NULL. */
int cell_start(struct cell *cell, const struct meanwhile *meanwhile, int cancel_fd, struct error *err);
int cell_start_class(struct cell *cell, const struct runtime_class *class, struct error *err);
/* If the plan's language is Python, starts that ahead of its job. The limits must be in force. */
int cell_start_python(struct cell *cell, int cancel_fd, struct error *warning, struct error *err);
struct shape cell_shape(const struct cell *cell);
bool cell_can_serve(const struct cell *cell, const struct plan *plan);
/* Makes later jobs follow another policy, which must allow all that the cell has. Free the old one only afterwards. */
void cell_change_policy(struct cell *cell, const struct policy *policy);
/* Before each job in a waiting cell: brings its secrets, its filter, its broker's rules and its mounts up to date. */
int cell_renew(struct cell *cell, const struct plan *plan, struct error *err);
/* Tells the lease that the audit log is waiting for no result. */
void cell_close_run(struct cell *cell);
void cell_close(struct cell *cell, enum teardown teardown);

/* The first class of the tier whose program is there. Runs nothing. */
int engine_first_installed(struct arena *arena, const struct tier *tier, const struct runtime_class **class,
                           const char **program, struct error *err);
