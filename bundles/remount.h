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
/* Takes up to `to_remove` old views off each mount point, and adds a new one. A failure leaves the sandbox sound. */
int remount_views(int mount_namespace, const struct backend *backend, const struct sandbox_plan *plan,
                  unsigned to_remove, int64_t deadline, struct error *err);
