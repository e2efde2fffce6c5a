/* Every backend that a policy can name. */
#pragma once

#include "runtime/sandbox/sandbox.h"

/* NULL-terminated. */
extern const struct backend *const backend_table[];

/* Has each kind of backend clear up after the sandboxes whose supervisors have died. */
int backends_sweep(const struct mount_table *mounts, const struct audit_log *audit, size_t *cleared, struct error *err);
