/* The throw-away layer that takes what is written to a sandbox's root. */
#pragma once

#include "bundles/config.h"
#include "bundles/views.h"

/* Mounts it if the root needs one, owned as `top_layer` is. Gives the overlay's options for it, "" or NULL. */
const char *changes_mount(struct arena *arena, const struct launch *launch, const struct views *views, int top_layer);
