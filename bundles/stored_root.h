/*
 * The root of a sandbox that runs in a stored image. From the top: with `writable_root` a tmpfs, then the image
 * overrides, the helpers, and the image. Nothing is copied, so the cost does not depend on the image.
 */
#pragma once

#include "bundles/views.h"
#include "runtime/sandbox/backend.h"

struct root_layers {
    int generated, stored;
};

/* `image overrides` and `target` are empty directories on the stage. */
int stored_root_mount(struct arena *arena, const struct launch *launch, struct root_layers layers,
                      const struct views *views, const char *image_overrides, const char *target, struct error *err);
/* For a written bundle: copies the image to the new directory `target`, and adds what a sandbox would lay over it. */
int stored_root_copy(struct arena *arena, const struct launch *launch, const struct views *views, const char *target,
                     struct error *err);
