/* The overlay's upper layer, which receives whatever is written to a sandbox's root: on its volume, or else a tmpfs. */
#pragma once

#include "bundles/config.h"
#include "bundles/views.h"

/*
 * Mounts the upper layer if the root needs one, with the same owner and mode as `top_layer`. Returns the overlay's
 * mount options for it, "" if none is needed, or NULL on failure.
 */
const char *upper_layer_mount(struct arena *arena, const struct launch *launch, const struct views *views,
                              int top_layer);
