/*
 * The host's disk space behind volumes. An image is a sparse file, and a write that finds the host's disk full would
 * damage the file system inside it. So space is allocated before it can be written to, and only where enough stays
 * free.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "runtime/base/error.h"

/*
 * New volumes and snapshots leave more free than existing sessions do, so that they cannot crowd those out. The last is
 * for the journal and inode tables of a volume that gets no free space, and may take part of the audit log's room.
 */
enum claimant { FOR_NEW_FILES, FOR_EXISTING_SESSION, FOR_REACHING_FILES };

struct range {
    off_t start, end;
};

/* In order, and not overlapping. */
struct ranges {
    struct range *items;
    size_t count;
};

/*
 * Allocates those ranges of the file, which lack `missing` bytes. `lock` is a descriptor of the directory of all
 * volumes. Returns 0, or by how many bytes the disk falls short, or -1.
 */
int64_t space_claim(int lock, int file, const struct ranges *ranges, uint64_t missing, enum claimant claimant,
                    struct error *err);
/* The same, whatever stays free. */
int space_allocate(int file, const struct ranges *ranges, struct error *err);
void space_free(int file, const struct ranges *ranges);
int space_fail(int64_t shortfall, struct error *err);
/* What lies between the ranges, up to `size`. */
struct ranges ranges_invert(struct arena *arena, const struct ranges *ranges, off_t size);
uint64_t ranges_bytes(const struct ranges *ranges);

/* Creates a file for an image. Sets errno. */
int image_create(int dir, const char *name);
/* Copies an image into an empty file, by reflink where there is one. The caller must sync the copy. */
int image_copy(int lock, int from, int to, enum claimant claimant, struct error *err);
/* Frees what is allocated but was never written. The image must not be mounted. */
void image_compact(int image);
