/* Reading a stored image's files. `root` is its directory. Symlinks are followed as its job would follow them. */
#pragma once

#include "runtime/base/memory.h"

/* Sets errno. */
int image_file_open(int root, const char *path, int flags);
/* Returns "" unless the path is a regular file of at most 1 MiB. */
const char *image_file_read(struct arena *arena, int root, const char *path);
