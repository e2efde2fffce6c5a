/*
 * An engine learns that a container has ended, and how, by waiting for the pid that the runtime gave it. Under gVisor
 * or a shim, the engine cannot wait for the container's real process, so runtier-oci makes two host processes:
 *
 *   stand-in          The engine is given its pid. It forwards signals, and exits with the guest's status.
 *   └─ guest manager  Drives the runtime, and serves control requests from later invocations on a socket.
 *
 * They are separate because SIGKILL cannot be forwarded. If the stand-in is killed, the guest manager kills the guest.
 */
#pragma once

#include "cmd/oci/containers/driver.h"

enum guest_status { GUEST_CREATING, GUEST_CREATED, GUEST_RUNNING, GUEST_PAUSED, GUEST_STOPPED };

struct control_request {
    enum { CONTROL_START, CONTROL_SIGNAL, CONTROL_SIGNAL_ALL, CONTROL_PAUSE, CONTROL_RESUME } kind;
    int signal;
};

/* Creates the container, or starts `guest.process` in it. Returns the pid of the stand-in, a child of this process. */
pid_t stand_in_launch(struct guest guest, const struct guest_operations *operations, struct error *err);
int stand_in_control(const struct container *container, struct control_request request, struct error *err);
enum guest_status stand_in_status(const struct container *container);
/* Returns 0 unless the container is created, running or paused. `sandbox` gets the sandbox's pid, and may be NULL. */
pid_t stand_in_pid(const struct container *container, pid_t *sandbox);
/* Returns whether the guest manager and the stand-in have both exited by the deadline. */
bool stand_in_ends_by(const struct container *container, int64_t deadline);

/* The rest is private to stand_in.c and guest_manager.c. */

#define STAND_IN_LOCK "stand-in.lock"
#define MANAGER_LOCK "agent.lock"
#define MANAGER_SOCKET "agent.socket"
#define STARTED_MARKER "started"
#define PAUSED_MARKER "paused"

struct manager_report {
    pid_t host_pid;
    struct error err; /* ERROR_NONE for success */
};

/* Sends one report on `link`, and then reads signal numbers from it. Returns the guest's exit code. */
int guest_manager_main(struct guest *guest, const struct guest_operations *operations, int link);
/* The lock is held until this process ends. */
int hold_lock(const struct container *container, const char *name, struct error *err);
