/* An image's archive and JSON. This file takes the place of cmd/image/parent.c, and serves files from memory. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cmd/image/manifest.h"
#include "cmd/image/parent.h"
#include "runtime/base/files.h"
#include "test/fuzz/targets.h"

enum { DOCUMENTS_MAX = 8, CHECKSUM_OFFSET = 148, CHECKSUM_BYTES = 8 };

static struct buffer documents[DOCUMENTS_MAX];
static struct digest digests[DOCUMENTS_MAX];
static const char *first_document;

static int file_of(const struct buffer *contents)
{
    int fd = memfd_create("image", MFD_CLOEXEC);
    CHECK(fd >= 0 && write_all(fd, contents->data, contents->length) == 0);
    return fd;
}

int parent_request(enum unpacker_message_kind kind, const char *text)
{
    if (kind == ASK_SOURCE || (kind == ASK_MEMBER && strcmp(text, first_document) == 0))
        return file_of(&documents[0]);
    for (size_t i = 1; kind == ASK_MEMBER && i < DOCUMENTS_MAX; i++)
        if (strstr(text, digests[i].hex))
            return file_of(&documents[i]);
    errno = ENOENT;
    return -1;
}

void progress_begin(const char *activity, uint64_t total)
{
    (void)activity, (void)total;
}

void progress_add(uint64_t bytes)
{
    (void)bytes;
}

static void check_manifest(int outcome, const struct manifest *manifest, const struct error *err)
{
    if (outcome < 0) {
        check_refusal(err);
        return;
    }
    CHECK(is_hex(manifest->digest.hex, DIGEST_HEX_LENGTH) && manifest->layer_count <= IMAGE_LAYERS_MAX);
    for (size_t i = 0; i < manifest->layer_count; i++)
        CHECK(manifest->layers[i].path && is_hex(manifest->layers[i].uncompressed.hex, DIGEST_HEX_LENGTH));
    for (size_t i = 0; i < manifest->record.env.count; i++)
        CHECK(strchr(manifest->record.env.items[i], '=') > manifest->record.env.items[i]);
}

/* One document a line. No fuzzer can guess a digest, so @N stands for that of a later line, counted from 0. */
static void read_documents(struct bytes rest)
{
    struct bytes lines[DOCUMENTS_MAX];
    for (size_t i = 0; i < DOCUMENTS_MAX; i++)
        lines[i] = take_until(&rest, '\n');
    for (size_t i = DOCUMENTS_MAX; i-- > 0;) {
        buffer_truncate(&documents[i], 0);
        for (const char *at = lines[i].data, *end = at + lines[i].length; at < end; at++) {
            size_t other = *at == '@' && at + 1 < end ? (size_t)(at[1] - '0') : 0;
            if (other > i && other < DOCUMENTS_MAX)
                buffer_add(&documents[i], digests[other].hex), at++;
            else
                buffer_append(&documents[i], at, 1);
        }
        digests[i] = digest_of(buffer_text(&documents[i]), documents[i].length);
    }
}

void fuzz_manifest(const char *bytes, size_t length)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct source source = {.arena = &arena, .is_directory = true};
    struct manifest pulled = {0};
    struct error err = {0};
    read_documents((struct bytes){bytes, length});
    for (int form = 0; form < 4; form++) {
        struct manifest manifest = {0};
        first_document = form < 2 ? "index.json" : "manifest.json";
        check_manifest(manifest_of_layout(&source, form % 2 ? "app:1" : "", &manifest, &err), &manifest, &err);
    }
    check_manifest(manifest_of_pull(&source, &pulled, &err), &pulled, &err);
}

/* Without correct checksums, libarchive would reject nearly every changed header. */
static void fix_checksums(struct buffer *tar)
{
    for (size_t at = 0; at + TAR_BLOCK_BYTES <= tar->length; at += TAR_BLOCK_BYTES) {
        char *block = tar->data + at;
        unsigned sum = 0;
        if (memcmp(block + 257, "ustar", strlen("ustar")) != 0)
            continue;
        memset(block + CHECKSUM_OFFSET, ' ', CHECKSUM_BYTES);
        for (size_t i = 0; i < TAR_BLOCK_BYTES; i++)
            sum += (unsigned char)block[i];
        snprintf(block + CHECKSUM_OFFSET, CHECKSUM_BYTES, "%06o", sum);
    }
}

void fuzz_archive(const char *bytes, size_t length)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct source source = {.arena = &arena};
    struct manifest manifest = {0};
    struct error err = {0};
    buffer_truncate(&documents[0], 0);
    buffer_append(&documents[0], bytes, length);
    fix_checksums(&documents[0]);
    CHECK(source_open_file(&source, &err) == 0);
    AUTO_CLOSE int file = source.file.fd;
    source_is_image_archive(&source);
    check_manifest(source_index_archive(&source, &err) < 0 ? -1 : manifest_of_layout(&source, "", &manifest, &err),
                   &manifest, &err);
}
