/* Builds and caches the single BPF program that the init loads for a job. */
#pragma once

#include "runtime/base/state.h"
#include "runtime/policy/plan.h"

/* Takes the program from the state directory's cache, or compiles it and puts it there. `state` may be NULL. */
int filter_get(const struct seccomp_plan *plan, const struct state *state, struct buffer *program, struct error *err);
/*
 * Compiles the program and adds warnings about anything that would surprise its author. Returns 1 if no job could start
 * under it.
 */
int filter_review(struct arena *arena, const struct seccomp_plan *plan, struct names *warnings, struct error *err);
/* Removes the programs that were cached more than a week ago, and adds their number to `*removed`. */
int filters_collect_garbage(const struct state *state, size_t *removed, struct error *err);
