/*
 * The image store, in the state directory:
 *
 *   images/version              the format
 *   images/names                a line for each name; replaced whole
 *   images/sha256/HEX/rootfs    all layers applied; never changed once it is here
 *   images/sha256/HEX/image.json
 *   images/tmp/ID               an image that is being added or removed
 *
 * An image is added or removed by a single rename. Each user of a directory holds a shared lock on it, and a directory
 * is removed only if it can be locked exclusively. A change locks images/ briefly; jobs never wait for that lock.
 */
#pragma once

#include "runtime/base/state.h"
#include "runtime/policy/image_names.h"

#define STORE_ROOTFS "rootfs"
#define STORE_RECORD "image.json"

struct store {
    const char *state_path;
    int fd; /* -1 if there is no store, which then reads as empty */
};

int store_open(struct store *store, const struct state *state, enum state_mode mode, struct error *err);
void store_close(struct store *store);

int store_read_catalog(const struct store *store, struct arena *arena, struct image_catalog *catalog,
                       struct error *err);
/* Lists the hex digests of all images, named or not. */
int store_list(const struct store *store, struct arena *arena, struct names *digests, struct error *err);
/*
 * Opens the image's directory, which cannot be removed while the descriptor is open. Returns -1 with ENOENT if there is
 * no such image.
 */
int store_hold(const struct store *store, const struct digest *digest);
/* Does the same from a name or a digest. If there is no such image, the error suggests those that exist. */
int store_hold_reference(const struct store *store, const char *reference, struct digest *digest, struct error *err);
char *store_rootfs_path(struct arena *arena, const struct store *store, const struct digest *digest);

/* A private directory in tmp/, for an image that is being added or removed. */
struct staging {
    const struct store *store;
    char path[sizeof("tmp/") + RANDOM_ID_LENGTH];
    int fd;
};

/* Also removes what earlier crashes left in tmp/. */
int staging_begin(struct staging *staging, const struct store *store, struct error *err);
/* Removes the directory, unless it was committed. */
void staging_end(struct staging *staging);
/*
 * Moves `staging` into the store, unless it is NULL or the image is there already, and then gives the image its name.
 */
int store_commit(const struct store *store, const struct staging *staging, const struct named_image *named,
                 struct error *err);

/*
 * Removes a name, or all the names of a digest. The image is deleted with its last name, unless it is in use, which is
 * an error.
 */
int store_remove(const struct store *store, const char *reference, struct digest *digest, bool *deleted,
                 struct error *err);
/* Removes the images that have no name, are not in use and are not among the references in `kept`. */
int store_collect_garbage(const struct store *store, const struct names *kept, struct arena *arena,
                          struct names *removed, struct error *err);
/* Removes what interrupted imports and removals left, and adds their number to `*cleared`. */
int store_sweep(const struct store *store, size_t *cleared, struct error *err);
