/* A bundle on disk that a bare runtime can run, with the job inside it. */
#pragma once

#include "runtime/sandbox/backend.h"

/*
 * `path` is an empty directory, given without symlinks. `job` is the frames for the init. Anything that the user
 * should know about the result is added to `notes`.
 */
int export_bundle(const struct launch *launch, const char *path, const struct buffer *job, struct arena *arena,
                  struct names *notes, struct error *err);
