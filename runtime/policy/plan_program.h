/* The part of a plan that says what runs: the command, its environment and its files. */
#pragma once

#include "runtime/policy/plan.h"

int plan_program(struct plan *plan, struct error *err);
/* Needs the plan's limits. */
int plan_check_files_fit(const struct plan *plan, struct error *err);
