/* From a source's indexes, manifest and configuration, each verified, to the list of layers for this machine. */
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
    const char *path; /* in the source; NULL for the source file itself */
    /* As it is stored, and decompressed. One of them may be unknown, and so empty. */
    struct digest packed, plain;
};

struct manifest {
    struct digest digest;
    struct layer *layers;
    size_t layer_count;
    const char *user; /* NULL for a bare root, which has no configuration */
    struct image_record record;
};

/* An OCI layout, or what `docker save` writes. `tag` is empty unless one was asked for. */
int manifest_of_layout(const struct source *source, const char *tag, struct manifest *manifest, struct error *err);
int manifest_of_pull(const struct source *source, struct manifest *manifest, struct error *err);
