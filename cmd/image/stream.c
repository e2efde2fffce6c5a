#include "cmd/image/stream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cmd/image/parent.h"

/* The extra 4 GiB is for tar's headers, padding and long names. */
#define STREAM_BYTES_MAX (IMAGE_BYTES_MAX + (UINT64_C(4) << 30))

enum { GZIP_HEADER = 16 };

int fail_archive(struct archive *archive, struct error *err)
{
    const char *message = archive_error_string(archive);
    if (message && strstr(message, "memory"))
        return fail(err, ERROR_TOO_LARGE,
                    "it needs too much memory (%.300s); compress it with a window of at most 128 MiB", message);
    return fail(err, ERROR_BAD_IMAGE, "the archive is truncated, damaged or not a tar (%.300s); get a new copy",
                message ? message : "it ends early");
}

int fail_write(const char *what, struct error *err)
{
    if (errno == ENOSPC || errno == EDQUOT)
        return fail(err, ERROR_SYSTEM,
                    "the state directory's disk is full (%s); free some space, perhaps with `runtier image gc`",
                    strerror(errno));
    return fail_errno(err, "cannot write %.300s", what);
}

static ssize_t read_stored(struct stream *stream)
{
    uint64_t left = stream->blob.size - stream->stored_bytes;
    ssize_t got = pread(stream->blob.fd, stream->chunk, left < STREAM_CHUNK_BYTES ? left : STREAM_CHUNK_BYTES,
                        (off_t)(stream->blob.offset + stream->stored_bytes));
    if (got > 0) {
        sha256_update(&stream->stored, (size_t)got, (const uint8_t *)stream->chunk);
        stream->stored_bytes += (uint64_t)got;
        progress_add((uint64_t)got);
    }
    return got;
}

static bool is_gzip_at(struct blob blob, uint64_t offset)
{
    static const unsigned char magic[] = {0x1f, 0x8b, Z_DEFLATED};
    unsigned char found[sizeof(magic)];
    return blob.size - offset >= sizeof(found) &&
           pread(blob.fd, found, sizeof(found), (off_t)(blob.offset + offset)) == sizeof(found) &&
           memcmp(found, magic, sizeof(magic)) == 0;
}

static ssize_t fail_reading(struct archive *archive, const char *cause)
{
    archive_set_error(archive, EIO, "%s", cause);
    return -1;
}

/* As gzip does, this reads one member after another, and ignores any padding after the last. */
static ssize_t read_gzip(struct stream *stream, struct archive *archive)
{
    z_stream *gzip = &stream->gzip;
    gzip->next_out = (Bytef *)stream->inflated;
    gzip->avail_out = STREAM_CHUNK_BYTES;
    while (gzip->avail_out == STREAM_CHUNK_BYTES) {
        if (stream->member_ended && !is_gzip_at(stream->blob, stream->stored_bytes - gzip->avail_in))
            return 0;
        if (stream->member_ended)
            inflateReset(gzip);
        if (gzip->avail_in == 0) {
            ssize_t got = read_stored(stream);
            if (got <= 0)
                return fail_reading(archive, got < 0 ? strerror(errno) : "truncated gzip input");
            gzip->next_in = (Bytef *)stream->chunk;
            gzip->avail_in = (uInt)got;
        }
        int outcome = inflate(gzip, Z_NO_FLUSH);
        if (outcome != Z_OK && outcome != Z_STREAM_END)
            return fail_reading(archive, gzip->msg ? gzip->msg : zError(outcome));
        stream->member_ended = outcome == Z_STREAM_END;
    }
    return STREAM_CHUNK_BYTES - (ssize_t)gzip->avail_out;
}

static la_ssize_t feed_decompressor(struct archive *archive, void *context, const void **bytes)
{
    struct stream *stream = context;
    *bytes = stream->inflated ? stream->inflated : stream->chunk;
    if (stream->inflated)
        return read_gzip(stream, archive);
    ssize_t got = read_stored(stream);
    return got < 0 ? fail_reading(archive, strerror(errno)) : got;
}

static void begin(struct stream *stream, struct blob blob)
{
    *stream = (struct stream){.blob = blob, .chunk = xcalloc(1, STREAM_CHUNK_BYTES)};
    sha256_init(&stream->stored);
    sha256_init(&stream->uncompressed);
}

int stream_open(struct stream *stream, struct blob blob, struct error *err)
{
    struct archive_entry *whole;
    begin(stream, blob);
    if (is_gzip_at(blob, 0)) {
        if (inflateInit2(&stream->gzip, MAX_WBITS + GZIP_HEADER) != Z_OK)
            return fail(err, ERROR_SYSTEM, "zlib cannot start");
        stream->inflated = xcalloc(1, STREAM_CHUNK_BYTES);
    }
    struct archive *archive = stream->decompressor = archive_read_new();
    archive_read_support_filter_zstd(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_format_raw(archive);
    archive_read_support_format_empty(archive);
    int outcome = archive_read_open(archive, stream, NULL, feed_decompressor, NULL);
    if (outcome != ARCHIVE_OK || (outcome = archive_read_next_header(archive, &whole)) < ARCHIVE_OK)
        return fail_archive(archive, err);
    stream->ended = outcome == ARCHIVE_EOF;
    stream->compressed = stream->inflated || archive_filter_code(archive, 0) != ARCHIVE_FILTER_NONE;
    return 0;
}

void stream_close(struct stream *stream)
{
    archive_read_free(stream->tar);
    archive_read_free(stream->decompressor);
    inflateEnd(&stream->gzip);
    free(stream->inflated);
    free(stream->chunk);
    *stream = (struct stream){0};
}

ssize_t stream_next(struct stream *stream, const void **bytes, struct error *err)
{
    size_t length = 0;
    la_int64_t offset;
    int outcome = stream->ended ? ARCHIVE_EOF : archive_read_data_block(stream->decompressor, bytes, &length, &offset);
    if (outcome < ARCHIVE_OK)
        return fail_archive(stream->decompressor, err);
    stream->ended = outcome == ARCHIVE_EOF;
    if ((stream->uncompressed_bytes += length) > STREAM_BYTES_MAX)
        return fail(err, ERROR_TOO_LARGE, "it unpacks to more than the maximum of %d GiB",
                    (int)(IMAGE_BYTES_MAX >> 30));
    if (stream->compressed && length)
        sha256_update(&stream->uncompressed, length, *bytes);
    return (ssize_t)length;
}

static la_ssize_t feed_tar(struct archive *archive, void *context, const void **bytes)
{
    static const char padding[TAR_BLOCK_BYTES];
    struct stream *stream = context;
    struct error err;
    bool had_ended = stream->ended;
    ssize_t got = stream_next(stream, bytes, &err);
    if (got < 0) {
        const char *message = archive_error_string(stream->decompressor);
        archive_set_error(archive, EIO, "%s", message ? message : err.message);
    }
    if (got != 0 || had_ended)
        return got;
    /* `umoci insert` does not pad the last block of a layer, and other unpackers accept that. */
    *bytes = padding;
    return (la_ssize_t)(-stream->uncompressed_bytes % TAR_BLOCK_BYTES);
}

int stream_open_tar(struct stream *stream, struct error *err)
{
    stream->tar = archive_read_new();
    archive_read_support_format_tar(stream->tar);
    archive_read_support_format_empty(stream->tar);
    return archive_read_open(stream->tar, stream, NULL, feed_tar, NULL) != ARCHIVE_OK ? fail_archive(stream->tar, err)
                                                                                      : 0;
}

int stream_uncompressed_digest(struct stream *stream, struct digest *digest, struct error *err)
{
    const void *bytes;
    while (!stream->ended)
        if (stream_next(stream, &bytes, err) < 0)
            return -1;
    struct sha256_ctx hash = stream->compressed ? stream->uncompressed : stream->stored;
    *digest = digest_finish(&hash);
    return 0;
}

struct digest stream_stored_digest(struct stream *stream)
{
    while (read_stored(stream) > 0)
        continue;
    return digest_finish(&stream->stored);
}

struct digest blob_digest(struct blob blob)
{
    CLEANUP(stream_close) struct stream stream;
    begin(&stream, blob);
    return stream_stored_digest(&stream);
}
