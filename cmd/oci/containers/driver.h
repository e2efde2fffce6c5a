/*
 * How runtier-oci runs an engine's container on each backend. runc and crun are given the command line itself. On the
 * other backends a container's processes are not host processes, so each has a stand-in on the host: see stand_in.h.
 */
#pragma once

#include <sys/types.h>

#include "backends/local/runtime.h"
#include "cmd/oci/containers/container.h"
#include "runtime/policy/traits.h"

/* A process in a container, either the first or one started by `exec`, as its guest manager knows it. */
struct guest {
    const struct container *container;
    const struct node *process; /* the process of an `exec`; NULL for the container's first */
    const char *console_socket; /* NULL unless it has a terminal */

    /* The driver sets the rest. */
    pid_t host_pid;   /* the sandbox's process on the host */
    pid_t waiter;     /* a child of the guest manager that exits when the guest does, with the same status */
    pid_t copiers[3]; /* one for each stream, or 0; the guest manager kills stdin's and waits for the others */
    void *driver_data;
};

struct guest_operations {
    /*
     * These run in the guest manager, whose stdin, stdout and stderr are the guest's until `start` or `exec` returns.
     */
    int (*create)(struct guest *guest, struct error *err);
    int (*start)(struct guest *guest, struct error *err);
    int (*exec)(struct guest *guest, struct error *err);
    int (*signal)(struct guest *guest, int number, bool all, struct error *err);
    int (*set_paused)(struct guest *guest, bool paused, struct error *err);
    /* NULL if the runtime keeps the terminal's size up to date itself. */
    void (*resize)(struct guest *guest);
    /*
     * Handles the runtime's messages until `wake` is readable. Returns the guest's exit code, or -1 while it is still
     * running. NULL if the driver sets a `waiter` instead.
     */
    int (*serve)(struct guest *guest, int wake);
    /* Always called last, even if the guest was never created or started. */
    void (*finish)(struct guest *guest);

    /* Removes what is left after the guest manager has exited. It is safe to call more than once. */
    int (*destroy)(const struct container *container, struct error *err);
    /* Executes the runtime's own `ps` or `events` in place of this process. NULL if the runtime has neither. */
    int (*inspect)(const struct container *container, const struct command_line *cmdline, struct error *err);
    /* Changes the limits named in `resources`, which has the form of linux.resources. NULL if the runtime cannot. */
    int (*update)(const struct container *container, const struct node *resources, struct error *err);
    /* Adds what the runtime reports about itself to the output of `features`. NULL if it reports nothing. */
    const struct node *(*features)(const struct container *container, const struct node *known);
    /*
     * With `skips_hooks`, the runtime is not given the bundle's hooks, so runtier-oci runs them. With `shares_cgroup`,
     * the stand-in joins the sandbox's cgroup.
     */
    bool skips_hooks, shares_cgroup;
};

struct driver {
    uint32_t differences; /* the traits that the backend cannot honour */
    /* Turns the engine's config.json into the one for the runtime. NULL if no change is needed. */
    int (*adapt)(struct container *container, const struct backend *backend, const struct node **config,
                 struct error *err);
    const struct guest_operations *guest; /* NULL if the runtime is given the command line itself */
};

extern const struct driver gvisor_driver, kata_driver, any_shim_driver;

/* Returns NULL for a backend that cannot run an engine's containers. */
const struct driver *driver_of(const char *backend_name);
