/*
 * A view remembers each name that it has looked up, and holds on to the source that it was given. So a sandbox that
 * lasts gets new views of its role's `mounts` before each job, in the runtime's mount namespace, from which they
 * propagate to the sandbox's.
 */
#pragma once

#include "bundles/config.h"
#include "bundles/views.h"

/* In the runtime's namespace, in place of mounting those views. Sends that namespace along the launch's line. */
int remount_prepare(struct arena *arena, const struct views *views, struct config *config, struct error *err);
/* Only while no job runs. After a failure the sandbox is still sound. */
int remount_views(int mount_namespace, const struct backend *backend, const struct sandbox_plan *plan, int64_t deadline,
                  struct error *err);
