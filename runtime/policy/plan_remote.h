/* The part of planning that applies only to a tier whose sandboxes are Pods. */
#pragma once

#include "runtime/policy/plan.h"

/* Refuses what a Pod cannot give, and forgets what this host's store has said of the image. */
int plan_fit_remote(struct plan *plan, struct error *err);
/* Refuses a session whose files would have to last on a Pod. It passes any plan for this host. */
int plan_check_remote_session(const struct sandbox_plan *plan, struct error *err);
