/*
 * The keeper is the process that owns a sandbox on the host. It is PID 1 of a new PID namespace, and starts the runtime
 * there with a mount namespace of its own. So whatever the runtime starts or mounts cannot outlive the keeper, and
 * nothing has to be found by a pid that might have been reused.
 *
 * It holds one end of a socket, `keeper_fd`. When the other end closes, because the supervisor is done or because it
 * was killed, the keeper ends every process and clears the lease. The caller does not wait for that.
 */
#pragma once

#include "backends/local/cgroup.h"
#include "backends/local/lease.h"
#include "backends/local/runtime.h"
#include "runtime/sandbox/broker.h"

/* The supervisor sends requests, and the keeper sends reports. */
struct keeper_request {
    enum { KEEPER_KILL_ALL, KEEPER_RENEW_MOUNTS } action; /* the second comes with the runtime's mount namespace */
    unsigned views_to_remove;
};

struct keeper_report {
    enum { KEEPER_RUNTIME_EXITED, KEEPER_ALL_KILLED, KEEPER_MOUNTS_RENEWED } event;
    int wait_status;
    struct error failure; /* to renew the mounts */
};

struct keeper_config {
    const struct launch *launch;
    const struct cgroup *cgroup;
    const struct lease *lease;
    const struct audit_log *audit;
    int keeper_fd;
    int backend_fd; /* a copy of the supervisor's end of the launch's backend_fd */
    int stdio[3];   /* the runtime's stdio; a failure to start is described on stderr */
    const struct broker_start *broker;
};

/*
 * Returns the keeper's pid. The caller must still close its copies of `keeper_fd`, `stdio` and the launch's backend_fd.
 */
pid_t keeper_start(const struct keeper_config *config, struct error *err);
