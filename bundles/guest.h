/* The extra steps in staging a bundle for a virtual machine, which gets its files from a file server on the host. */
#pragma once

#include "bundles/config.h"
#include "bundles/views.h"

struct guest_views {
    const struct views *views;
    const int *sources; /* parallel to the views */
    int rootfs;
    int (*mount)(struct arena *arena, int rootfs, const struct view *view, int source, struct error *err);
};

/* Mounts the views, and lists them in `config`. */
int guest_share(struct arena *arena, const struct launch *launch, const struct guest_views *shared,
                struct config *config, struct error *err);
