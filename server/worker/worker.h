/*
 * A worker is the supervisor of one sandbox under `runtier serve`. It runs one job and exits, or holds a session. If
 * the monitor goes, it cancels what it is doing and exits.
 */
#pragma once

#include "runtime/policy/policy.h"

/*
 * With `pool_role`, it starts a sandbox before any request comes, which `for_session` has a volume. `control` is its
 * socket to the monitor (control.h).
 */
_Noreturn void worker_main(const struct policy *policy, const char *state_path, int control,
                           const struct role *pool_role, bool for_session);
