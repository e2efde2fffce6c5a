/*
 * A sandbox's claim on the host: a file in runs/ that is made before its cgroup, and locked for as long as the
 * supervisor or the keeper lives. Whoever can take the lock may clear up what it names, as often as need be.
 */
#pragma once

#include "bundles/host_ids.h"
#include "runtime/audit/open_runs.h"
#include "runtime/base/mount_table.h"

struct lease {
    struct open_runs runs;
    int id_block;
    uint32_t first_host_id;
};

#define LEASE_CLOSED ((struct lease){.runs = OPEN_RUNS_CLOSED, .id_block = -1})

int lease_take(struct lease *lease, const struct state *state, struct error *err);
/* Removes the cgroup and the lease, and records each open run as interrupted. No process may be left. */
int lease_clear(const struct lease *lease, const struct mount_table *mounts, const struct audit_log *audit,
                struct error *err);
void lease_close(struct lease *lease);

/* Clears every lease that nobody holds, and adds their number to `*cleared`. */
int leases_sweep(const struct mount_table *mounts, const struct audit_log *audit, size_t *cleared, struct error *err);
