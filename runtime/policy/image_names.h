/*
 * Image references: NAME, sha256:HEX or NAME@sha256:HEX. An image may have several names. A policy's rule about one of
 * those names, or about the digest, applies however a request refers to the image.
 */
#pragma once

#include "runtime/base/digest.h"
#include "runtime/base/error.h"
#include "runtime/base/names.h"

#define DIGEST_PREFIX "sha256:"

enum { IMAGE_NAME_MAX = 330 };

struct named_image {
    const char *name;
    struct digest digest;
    struct digest pulled; /* of the manifest or index that a registry served; empty for an import */
};

/* The store's names, as plain data. */
struct image_catalog {
    struct named_image *items;
    size_t count;
};

bool digest_parse(const char *text, struct digest *digest);
/* Gets the digest that a reference ends in. Returns false if it has none. */
bool image_reference_digest(const char *reference, struct digest *digest);
/* Returns whether a stored image can have this name. */
bool image_name_is_valid(const char *name);
/* Returns the reason that a policy's entry can never match, or NULL. */
const char *image_entry_fault(const char *entry);

const struct named_image *catalog_find(const struct image_catalog *catalog, const char *name);
/* Returns an empty digest if the reference is a name that the catalog lacks, or if `catalog` is NULL. */
struct digest catalog_resolve(const struct image_catalog *catalog, const char *reference);
struct names catalog_names_of(struct arena *arena, const struct image_catalog *catalog, const struct digest *digest);
/* Returns whether a policy's name, pattern or digest covers the image. `catalog` may be NULL. */
bool image_is_covered(const struct image_catalog *catalog, const char *reference, const char *entry);
