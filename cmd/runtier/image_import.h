/*
 * Imports an image into the store. These functions fill in `named->digest`, and set `*existed` if the store already had
 * that image.
 */
#pragma once

#include "bundles/images/store.h"
#include "cmd/runtier/image_child.h"

struct import_source {
    const char *form, *tag; /* as in bundles/images/unpacker_protocol.h */
    int fd;                 /* a file, a pipe or a directory; borrowed */
    struct child *producer; /* the process that writes to the pipe, which must succeed; may be NULL */
};

int image_unpack(const struct store *store, const struct import_source *source, struct named_image *named,
                 bool *existed, struct error *err);
/* `source` is what the user typed. */
int image_import(const struct store *store, const char *source, struct named_image *named, bool *existed,
                 struct error *err);
/* The name is also the reference that skopeo gets. */
int image_pull(const struct store *store, struct named_image *named, bool *existed, struct error *err);
