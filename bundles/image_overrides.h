/* The few files that override those of a stored image, so that its job has a user, a host name and /var/tmp. */
#pragma once

#include "bundles/launch.h"
#include "bundles/views.h"

/*
 * Writes the overrides and the mount points into `dir`, which is an empty layer or a copy of the image. `image` is the
 * stored root, and is only read.
 */
int image_overrides_write(int dir, int image, const struct launch *launch, const struct views *views,
                          struct error *err);
