/*
 * Renews the views of a role's `mounts` in a long-lived sandbox. An overlay caches each name that it has looked up, and
 * keeps the source directory that it was given, so it misses later changes on the host. New views are therefore mounted
 * before each job in the runtime's mount namespace, from which they propagate to the sandbox's.
 */
#pragma once

#include "bundles/config.h"
#include "bundles/views.h"

/*
 * Call this in the runtime's mount namespace, instead of mounting those views. It sends a descriptor of that namespace
 * to the supervisor.
 */
int remount_prepare(struct arena *arena, const struct views *views, struct config *config, struct error *err);
/* Call this only while no job is running. After a failure the sandbox is still usable. */
int remount_views(int mount_namespace, const struct backend *backend, const struct sandbox_plan *plan, int64_t deadline,
                  struct error *err);
