/*
 * How runtier-oci runs an engine's container on each backend. runc and crun get the call itself. On the others a
 * container's processes are not the host's, so each has a stand-in there: see stand_in.h.
 */
#pragma once

#include <sys/types.h>

#include "cmd/oci/containers/container.h"
#include "runtime/policy/traits.h"
#include "runtime/sandbox/backend.h"

/* A container's first process, or a further one, as the agent of its stand-in knows it. */
struct guest {
    const struct container *container;
    const struct node *process; /* a further one; NULL for the first */
    const char *console_socket; /* NULL unless it has a terminal */

    /* Set by the driver */
    pid_t host_pid;   /* of the sandbox */
    pid_t waiter;     /* a child of the agent that ends when the guest does, and with its status */
    pid_t copiers[3]; /* of its streams, or 0; the agent ends the first and waits for the others */
    void *own;
};

struct guest_operations {
    /* These run in the agent, whose stdin, stdout and stderr are the guest's until `start` or `exec` returns. */
    int (*create)(struct guest *guest, struct error *err);
    int (*start)(struct guest *guest, struct error *err);
    int (*exec)(struct guest *guest, struct error *err);
    int (*signal)(struct guest *guest, int number, bool all, struct error *err);
    int (*set_paused)(struct guest *guest, bool paused, struct error *err);
    /* NULL if the runtime sees to the terminal's size itself. */
    void (*resize)(struct guest *guest);
    /* NULL if there is a `waiter`. Serves the runtime until `wake` is readable; gives the guest's exit code or -1. */
    int (*serve)(struct guest *guest, int wake);
    /* Last of all, however far the guest got. */
    void (*finish)(struct guest *guest);

    /* Removes what is left once the agent has gone. It may be called again. */
    int (*destroy)(const struct container *container, struct error *err);
    /* Becomes the runtime's own `ps` or `events`. NULL if there are none. */
    int (*inspect)(const struct container *container, const struct call *call, struct error *err);
    /* Changes the limits that `resources` names, in the form of linux.resources. NULL if it cannot. */
    int (*update)(const struct container *container, const struct node *resources, struct error *err);
    /* Adds what the runtime says of itself to the answer for `features`. NULL if it says nothing. */
    const struct node *(*features)(const struct container *container, const struct node *known);
    /* The runtime is not given the bundle's hooks, and the sandbox's cgroup can take in the stand-in. */
    bool leaves_hooks, shares_cgroup;
};

struct driver {
    uint32_t differences; /* the traits that it cannot keep */
    /* Turns the engine's config.json into the runtime's. NULL if they are the same. */
    int (*adapt)(struct container *container, const struct backend *backend, const struct node **config,
                 struct error *err);
    const struct guest_operations *guest; /* NULL if the runtime gets the call itself */
};

extern const struct driver gvisor_driver, kata_driver, any_shim_driver;

/* NULL for a backend that cannot run an engine's containers. */
const struct driver *driver_of(const char *backend_name);
