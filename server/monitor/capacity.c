#include "server/monitor/capacity.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "backends/local/cgroup_ceiling.h"
#include "runtime/base/files.h"
#include "server/monitor/log.h"

#define SERVER_BYTES_MIN (UINT64_C(64) << 20)
/* More than any cluster has, since it is the scheduler that knows what fits. */
#define CLUSTER_BYTES (UINT64_C(1) << 50)

/* A Pod costs the server a worker, runtier-kube and perhaps a broker. */
enum { PROBE_BYTES = 16 * 1024, BYTES_PER_POD = 8 << 20, CLUSTER_CONCURRENCY = 256 };

/* The server's own processes keep an eighth of a cgroup's limit, and at least 64 MiB unless that is over half. */
static uint64_t share_for_jobs(uint64_t ceiling)
{
    return ceiling - MIN(MAX(ceiling / 8, SERVER_BYTES_MIN), ceiling / 2);
}

void capacity_fit(const struct mount_table *mounts, struct server_settings *settings)
{
    struct memory_ceilings ceilings = cgroup_memory_ceilings(mounts);
    bool is_chosen = settings->memory_bytes != 0;
    server_settings_fit_host(settings);
    settings->memory_with_pools_bytes = share_for_jobs(ceilings.sandboxes);
    /* The policy may give jobs more than the server itself has, but only if they are outside that limit. */
    uint64_t most = share_for_jobs(is_chosen ? ceilings.sandboxes : MIN(ceilings.own, ceilings.sandboxes));
    if (settings->memory_bytes <= most)
        return;
    settings->memory_bytes = most;
    AUTO_FREE char *message = xformat("server.memory is %s, which is what the limit of the server's cgroup leaves",
                                      LIMIT_TEXT(LIMIT_MEMORY, most));
    log_event(is_chosen ? "warning" : "info", "memory", KEYS("message", message));
}

void capacity_fit_cluster(const struct mount_table *mounts, struct server_settings *settings)
{
    struct server_settings host = {0};
    server_settings_fit_host(&host);
    uint64_t own = MIN(share_for_jobs(cgroup_memory_ceilings(mounts).own), host.memory_bytes);
    if (!settings->concurrency)
        settings->concurrency = MAX(MIN(own / BYTES_PER_POD, CLUSTER_CONCURRENCY), 1);
    if (!settings->memory_bytes)
        settings->memory_bytes = CLUSTER_BYTES;
    settings->memory_with_pools_bytes = MAX(settings->memory_bytes, CLUSTER_BYTES);
}

/* It tries a write, since the free space that a file system reports leaves out quotas and its own reserves. */
int capacity_check_disk(const struct state *state, struct error *err)
{
    static const char zeros[PROBE_BYTES];
    AUTO_CLOSE int file = openat(state->fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (file >= 0 && write_all(file, zeros, sizeof(zeros)) == 0)
        return 0;
    if (errno != ENOSPC && errno != EDQUOT && errno != EROFS && errno != EIO)
        return 0;
    return fail(err, ERROR_SERVER_UNAVAILABLE, "no job can run, since the state directory cannot be written: %s",
                strerror(errno));
}
