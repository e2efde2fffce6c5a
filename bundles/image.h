/* The directory that a job's root is made from. The root of `host` is generated once and cached. */
#pragma once

#include "runtime/base/digest.h"
#include "runtime/base/state.h"

struct image {
    char *path;
    struct digest digest;
    int lock; /* while it is held, the directory stays */
};

#define IMAGE_CLOSED ((struct image){.lock = -1})

int image_check_available(const char *name, struct error *err);
int image_open(struct image *image, const struct state *state, const char *name, struct error *err);
void image_close(struct image *image);

/* Removes the cached roots that are out of date and not in use, and adds their number to `*removed`. */
int images_collect_garbage(const struct state *state, size_t *removed, struct error *err);
