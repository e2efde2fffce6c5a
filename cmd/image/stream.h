/*
 * Reads a range of a file once, from start to end, decompressing it and hashing it both before and after decompression.
 */
#pragma once

#include <archive.h>
#include <zlib.h>

#include "runtime/base/digest.h"
#include "runtime/base/error.h"

struct blob {
    int fd; /* borrowed */
    uint64_t offset, size;
};

enum { STREAM_CHUNK_BYTES = 128 << 10, TAR_BLOCK_BYTES = 512 };

struct stream {
    struct blob blob;
    uint64_t stored_bytes, uncompressed_bytes;
    struct sha256_ctx stored, uncompressed;
    struct archive *decompressor, *tar;
    bool compressed, ended;
    char *chunk;

    /*
     * libarchive does not check gzip's CRC, so gzip streams are read with zlib. `inflated` is NULL for any other
     * stream.
     */
    z_stream gzip;
    char *inflated;
    bool member_ended;
};

/* The structure must not be moved afterwards. Close it whether or not this fails. */
int stream_open(struct stream *stream, struct blob blob, struct error *err);
void stream_close(struct stream *stream);
/* Points `*bytes` at the next decompressed bytes, and returns their length, or 0 at the end. */
ssize_t stream_next(struct stream *stream, const void **bytes, struct error *err);
/* Makes `stream->tar` a reader of the decompressed bytes. */
int stream_open_tar(struct stream *stream, struct error *err);
/* These two read the rest of the stream, so the uncompressed digest must be taken first. */
int stream_uncompressed_digest(struct stream *stream, struct digest *digest, struct error *err);
struct digest stream_stored_digest(struct stream *stream);

struct digest blob_digest(struct blob blob);
/* Fails with libarchive's own message. */
int fail_archive(struct archive *archive, struct error *err);
/* Fails with errno's message, and with advice if the disk is full. */
int fail_write(const char *what, struct error *err);
