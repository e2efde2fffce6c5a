/*
 * The kept result of a request that has a key. A worker writes it piece by piece, without knowing its size, and the
 * monitor opens it for each retry. Its bytes are opaque here.
 */
#pragma once

#include <stdatomic.h>

#include "server/keys/key_record.h"

#define KEPT_BYTES_PER_CALLER (UINT64_C(4) << 30)
/* What a key costs beside its result's bytes: a block for its record, and the rest of the result's last block. */
enum { KEY_OVERHEAD_BYTES = 8192 };

/* What one caller's keys hold on disk, in memory that the monitor shares with that caller's workers. */
struct kept_usage {
    _Atomic uint64_t keys, bytes; /* only the monitor changes these */
    _Atomic uint64_t writing;     /* by runs whose end the monitor has not yet handled */
    _Atomic uint64_t unwritten;   /* the part of `writing` that the disk's free space does not show yet */
};

/* Returns a new one, and a descriptor to pass to workers; or NULL with errno. */
struct kept_usage *kept_usage_create(int *fd);
/* Fails with ERROR_BUSY unless the caller has room left for the result of another run. */
int kept_usage_check(const struct kept_usage *usage, int dir, struct error *err);

/* What the monitor gives a worker: the key's directory, its locked record, and its caller's usage. */
enum { KEPT_FD_DIRECTORY, KEPT_FD_RECORD, KEPT_FD_USAGE, KEPT_FD_COUNT };

/* Start from all zeros. Unless it has begun, appending and committing do nothing. */
struct kept_result {
    struct kept_usage *usage; /* NULL unless it has begun */
    const int *fds;           /* borrowed */
    int file;                 /* -1 once it has been dropped */
    struct key_record record;
};

/*
 * Call it before the job starts, and do not start the job if it fails: it records on disk that the key is used. If the
 * descriptors are -1, as for a request without a key, it succeeds without beginning.
 */
int kept_result_begin(struct kept_result *kept, const int fds[KEPT_FD_COUNT], struct error *err);
/* If the caller's share of the disk cannot hold it, the whole result is dropped, and the key stays used. */
void kept_result_append(struct kept_result *kept, const void *bytes, size_t length);
/* Call it before reporting to the monitor. Unless the job `ran`, the result is dropped and the key is free again. */
void kept_result_commit(struct kept_result *kept, unsigned status_label, bool ran);

/* Opens a committed result for reading; it has `record->result_bytes`. Returns -1 unless all of it is there. */
int kept_result_open(int dir, const struct key_record *record);
