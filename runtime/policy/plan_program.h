/* Makes the part of a plan that says what runs: the command, its environment and its files. */
#pragma once

#include "runtime/policy/plan.h"

int plan_program(struct plan *plan, struct error *err);
/* Call this after the plan's role has been chosen. */
int plan_environment(struct plan *plan, struct error *err);
/* Call this after the plan's limits have been chosen. `other_bytes` are in the workspace already. */
int plan_check_files_fit(const struct plan *plan, uint64_t other_bytes, struct error *err);
