/* Reads and verifies an image's indexes, manifest and configuration, to find the layers for this architecture. */
#pragma once

#include "bundles/images/image_record.h"
#include "cmd/image/source.h"

#if defined(__x86_64__)
#define THIS_ARCHITECTURE "amd64"
#define THIS_ELF_MACHINE EM_X86_64
#elif defined(__aarch64__)
#define THIS_ARCHITECTURE "arm64"
#define THIS_ELF_MACHINE EM_AARCH64
#endif

struct layer {
    const char *path; /* within the source; NULL if the layer is the source file itself */
    /* The digests of the layer as stored and as decompressed. One of them may be unknown, and is then empty. */
    struct digest stored, uncompressed;
};

struct manifest {
    struct digest digest;
    struct layer *layers;
    size_t layer_count;
    const char *user; /* NULL for a bare root, which has no configuration */
    struct image_record record;
};

/* Reads an OCI layout, or what `docker save` writes. `tag` is empty unless the user gave one. */
int manifest_of_layout(const struct source *source, const char *tag, struct manifest *manifest, struct error *err);
int manifest_of_pull(const struct source *source, struct manifest *manifest, struct error *err);
