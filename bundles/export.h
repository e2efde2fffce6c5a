/* Writes a bundle to disk, with the job inside it, for a bare runtime to run (`runtier bundle`). */
#pragma once

#include "bundles/launch.h"

/*
 * `path` is an empty directory, given without symlinks. `job` holds the frames for the init. Anything that the user
 * should know about the bundle is added to `notes`.
 */
int export_bundle(const struct launch *launch, const char *path, const struct buffer *job, struct arena *arena,
                  struct names *notes, struct error *err);
