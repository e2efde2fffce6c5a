/*
 * Spools: buffers that spill to disk, for data that may be too large for memory, such as a job's input, output and
 * files.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/statvfs.h>

#include "runtime/base/buffer.h"
#include "runtime/base/state.h"

enum { SPOOL_IN_MEMORY_MAX = 1 << 20 };

/*
 * Once a spool is long, its beginning moves to an unnamed file. A spool with neither `state` nor a file stays in
 * memory.
 */
struct spool {
    const struct state *state; /* where to make the file */
    bool has_file;
    int file;
    uint64_t in_file;
    struct buffer tail; /* what follows the part in the file */
};

/* Uses the first `length` bytes of a file, and takes the descriptor. */
struct spool spool_on_file(int file, uint64_t length);
/* Makes an unnamed file in the state directory. */
int spool_create_file(const struct state *state, struct error *err);
/*
 * Returns the disk space that spools and kept results leave free, so that the audit log and the sandboxes can still be
 * written.
 */
uint64_t disk_reserve(const struct statvfs *disk);

uint64_t spool_length(const struct spool *spool);
/* After a failure the bytes are still held in memory, so the caller must append no more. */
int spool_append(struct spool *spool, const void *bytes, size_t length, struct error *err);
/* Spills to the file as spool_append does, for a caller that has appended to `tail` directly. */
int spool_limit_memory(struct spool *spool, struct error *err);
/* Moves all of the contents to the file. */
int spool_flush(struct spool *spool, struct error *err);
void spool_truncate(struct spool *spool, uint64_t length);
void spool_free(struct spool *spool);

/* A borrowed range of bytes, in memory or in a spool. A zeroed one is absent, which is not the same as empty. */
struct bytes {
    const char *data; /* NULL if they are in a spool */
    size_t length;
    const struct spool *spool;
    uint64_t offset;
};

/* This is a multiple of three, so that pieces can be encoded as base64 one by one. */
enum { BYTES_PIECE_MAX = 65535 };

struct bytes spool_part(const struct spool *spool, uint64_t offset, uint64_t length);
struct bytes spool_whole(const struct spool *spool);
bool bytes_are_present(struct bytes bytes);

/*
 * Takes up to BYTES_PIECE_MAX bytes off the front, and returns them in memory, where they last until the next call. If
 * a spool cannot be read back, the process aborts, as it does when memory runs out.
 */
struct bytes bytes_take(struct bytes *rest);
/* Like bytes_take, but it never splits a UTF-8 character, except at the very end of the text. */
struct bytes bytes_take_text(struct bytes *rest, bool more_may_follow);
bool bytes_are_utf8(struct bytes bytes);
bool bytes_have_nul(struct bytes bytes);
/* Sets errno. */
int bytes_write(int fd, struct bytes bytes);
/* Appends the bytes to the spool, and makes them refer to that copy. */
int bytes_copy_to(struct spool *spool, struct bytes *bytes, struct error *err);
