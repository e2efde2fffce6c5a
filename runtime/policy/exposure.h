/* Checks that the host paths which a role's jobs can see are safe to show, and expose nothing that must stay hidden. */
#pragma once

#include "runtime/base/mount_table.h"
#include "runtime/policy/policy.h"

/*
 * Fails if a mount's source is not a directory or a regular file, or if /usr or a source shows the policy, a secret or
 * the state directory, whether directly, through a symlink or through a bind mount.
 */
int exposure_check(const struct policy *policy, const struct role *role, const char *state_path,
                   const struct mount_table *mounts, struct error *err);
