#include "backends/local/lease.h"

#include "backends/local/cgroup.h"
#include "runtime/base/files.h"

#define LEASE_FOLDER "runs"

int lease_take(struct lease *lease, const struct state *state, struct error *err)
{
    *lease = LEASE_CLOSED;
    if ((lease->id_block = host_ids_take(state, &lease->first_host_id, err)) < 0)
        return -1;
    return open_runs_create(&lease->runs, state, LEASE_FOLDER, err);
}

int lease_clear(const struct lease *lease, const struct mount_table *mounts, const struct audit_log *audit,
                struct error *err)
{
    return cgroup_remove(mounts, lease->runs.id, err) < 0 ? -1 : open_runs_clear(&lease->runs, audit, err);
}

void lease_close(struct lease *lease)
{
    open_runs_close(&lease->runs);
    close_fd(&lease->id_block);
}

static int remove_cgroup(const void *mounts, const char *sandbox_id, struct error *err)
{
    return cgroup_remove(mounts, sandbox_id, err);
}

int leases_sweep(const struct mount_table *mounts, const struct audit_log *audit, size_t *cleared, struct error *err)
{
    return open_runs_sweep(audit, LEASE_FOLDER, remove_cgroup, mounts, cleared, err);
}
