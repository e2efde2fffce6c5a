/* What the host leaves to the server: memory for its jobs, and a disk that takes the audit log. */
#pragma once

#include "runtime/base/mount_table.h"
#include "runtime/base/state.h"
#include "runtime/policy/server_settings.h"

/* Gives the settings their defaults for this host, and keeps them within the limits of the server's cgroups. */
void capacity_fit(const struct mount_table *mounts, struct server_settings *settings);
/* The same for a policy with only Pods, whose jobs take none of this machine's memory or CPUs. */
void capacity_fit_cluster(const struct mount_table *mounts, struct server_settings *settings);
int capacity_check_disk(const struct state *state, struct error *err);
