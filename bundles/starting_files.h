/* What a stored image has in a job's workspace or home. Those directories start with it. */
#pragma once

#include "bundles/image.h"

/* Opens the image's directory at `path`, if it is one that has entries and lies behind no symlink. Otherwise returns
 * -1. */
int starting_files_open(int root, const char *path);
/*
 * Returns the owners for showing that directory, whose status in the store is given. Where the image was built as root,
 * the sandbox's account takes over what the directory's owner has in it.
 */
struct owners starting_files_owners(const struct launch *launch, const struct stat *directory);
/* Whether the workspace starts with an entry of this name. */
bool starting_files_have(const struct image *image, const char *name);
/* For a written bundle, which cannot have an overlay there: puts them between the code and the other files. */
int starting_files_add(struct arena *arena, const struct image *image, struct process_plan *plan, struct error *err);
