/*
 * Mounts the root of a sandbox that runs in a stored image. From the top, its layers are the upper layer if the role
 * has `writable_root`, the overrides, the helpers, and the image. Nothing is copied, so the cost does not depend on the
 * image.
 */
#pragma once

#include "bundles/launch.h"
#include "bundles/views.h"

struct root_layers {
    int generated, stored;
};

/* `overrides_path` and `target` are empty directories on the stage. */
int stored_root_mount(struct arena *arena, const struct launch *launch, struct root_layers layers,
                      const struct views *views, const char *overrides_path, const char *target, struct error *err);
/* For `runtier bundle`: copies the image to the new directory `target`, and adds the overrides and the helpers. */
int stored_root_copy(struct arena *arena, const struct launch *launch, const struct views *views, const char *target,
                     struct error *err);
