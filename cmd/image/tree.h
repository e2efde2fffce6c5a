/*
 * Applies layers to the new root, one after another, by the rules of the OCI image specification. The new root is this
 * process's own root directory, so a symlink leads where it will lead for a job, and never outside.
 */
#pragma once

#include <archive.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "runtime/base/error.h"

struct tree {
    uint64_t entries, bytes; /* of all layers so far */

    /* The last entry's directory is kept open, since archives keep a directory's entries together. */
    int parent;
    char parent_as_named[PATH_MAX], parent_path[PATH_MAX];
    struct timespec parent_times[2];

    /*
     * A hash set of the paths that this layer created, which its own whiteouts do not remove. NULL in the first layer.
     */
    uint64_t *new_paths;
    uint64_t seed;

    /* Hashes of the names of this layer's devices, which are left out together with their hard links. */
    uint64_t *devices;
    size_t device_count;
};

int tree_apply_layer(struct tree *tree, struct archive *tar, bool is_first, struct error *err);
