/* What a job's root is made from: the generated root of `host`, or a stored image beneath runtier's own helpers. */
#pragma once

#include "bundles/images/image_record.h"
#include "bundles/images/owners.h"
#include "bundles/images/store.h"
#include "runtime/sandbox/backend.h"

/* While it is open, its directories stay. */
struct image {
    struct arena arena;
    struct digest digest;
    const char *generated_path; /* made once and cached */
    const char *stored_path;    /* NULL for `host` */
    struct image_record record; /* zeroed for `host` */
    int generated_lock, stored_lock;
};

#define IMAGE_CLOSED ((struct image){.generated_lock = -1, .stored_lock = -1})

/* The store's names, for a plan. NULL if they cannot be read; opening a stored image then says why. */
const struct image_catalog *image_catalog_load(struct arena *arena, const char *state_path);
/* Whether the plan's image could be opened. Changes nothing. */
int image_check_available(const char *state_path, const struct sandbox_plan *plan, struct error *err);
/* Refuses a plan whose root the backend cannot give. */
int image_check_backend(const struct sandbox_plan *plan, const struct backend *backend, struct error *err);

/* Opens the very digest that the plan was made for, whatever its name means by now. Close it even if this fails. */
int image_open(struct image *image, const struct state *state, const struct sandbox_plan *plan, struct error *err);
/* The same without the cache, for a written bundle. It does nothing for `host`. */
int image_open_stored(struct image *image, const char *state_path, const struct sandbox_plan *plan, struct error *err);
void image_close(struct image *image);

/* Who owns a stored image's files in this sandbox. */
struct owners image_owners(const struct launch *launch);

/* Removes cached roots that are out of date and not in use, and unfinished imports. Adds their number to `*removed`. */
int images_collect_garbage(const struct state *state, size_t *removed, struct error *err);
