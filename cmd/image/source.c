#include "cmd/image/source.h"

#include <archive_entry.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/image/parent.h"
#include "runtime/base/field.h"
#include "runtime/base/files.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"

enum { MEMBERS_MAX = 10000, MEMBER_PATH_MAX = 512, LINKS_MAX = 8 };

struct archive_member {
    const char *path, *link; /* `path` is NULL for a member that is a link to itself */
    struct blob blob;
};

static int append_to_scratch(struct blob *scratch, const void *bytes, size_t length, struct error *err)
{
    if ((scratch->size += length) > IMAGE_BYTES_MAX)
        return fail(err, ERROR_TOO_LARGE, "it is larger than the maximum of %d GiB", (int)(IMAGE_BYTES_MAX >> 30));
    return write_all(scratch->fd, bytes, length) < 0 ? fail_write("a temporary copy", err) : 0;
}

static int open_scratch(struct blob *scratch, struct error *err)
{
    *scratch = (struct blob){parent_request(ASK_SCRATCH, "")};
    return scratch->fd < 0 ? fail_write("a temporary copy", err) : 0;
}

int source_open_file(struct source *source, struct error *err)
{
    struct stat status;
    int fd = parent_request(ASK_SOURCE, "");
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(err, "cannot read it");
    source->file = (struct blob){.fd = fd, .offset = 0, .size = (uint64_t)status.st_size};
    if (S_ISREG(status.st_mode))
        return 0;

    AUTO_FREE char *chunk = xcalloc(1, STREAM_CHUNK_BYTES);
    progress_begin("Reading", 0);
    if (open_scratch(&source->file, err) < 0)
        return -1;
    for (ssize_t got; (got = read(fd, chunk, STREAM_CHUNK_BYTES)) != 0; progress_add((uint64_t)got)) {
        if (got < 0)
            return fail_errno(err, "cannot read it");
        if (append_to_scratch(&source->file, chunk, (size_t)got, err) < 0)
            return -1;
    }
    return 0;
}

bool source_is_image_archive(const struct source *source)
{
    CLEANUP(stream_close) struct stream stream;
    struct archive_entry *entry;
    struct error ignored;
    if (stream_open(&stream, source->file, &ignored) < 0 || stream_open_tar(&stream, &ignored) < 0)
        return false;
    for (int i = 0; i < 2 && archive_read_next_header(stream.tar, &entry) == ARCHIVE_OK; i++) {
        const char *name = archive_entry_pathname(entry);
        const char *path = path_clean(source->arena, name ? name : "");
        struct names known = names_of(KEYS("blobs", "index.json", "manifest.json", "oci-layout", "repositories"));
        if (names_contain(&known, path) || starts_with(path, "blobs/sha256") || starts_with(path, "sha256:") ||
            is_hex(path, DIGEST_HEX_LENGTH))
            return true;
    }
    return false;
}

static int decompress_if_needed(struct source *source, struct error *err)
{
    CLEANUP(stream_close) struct stream stream;
    const void *bytes;
    if (stream_open(&stream, source->file, err) < 0)
        return -1;
    if (!stream.compressed)
        return 0;
    progress_begin("Decompressing", source->file.size);
    if (open_scratch(&source->file, err) < 0)
        return -1;
    for (ssize_t got; (got = stream_next(&stream, &bytes, err)) != 0;)
        if (got < 0 || append_to_scratch(&source->file, bytes, (size_t)got, err) < 0)
            return -1;
    return 0;
}

/* Older releases of Docker write a repeated layer as a symlink, ../OTHER/layer.tar. */
static const char *link_of(struct arena *arena, struct archive_entry *entry, const char *path)
{
    const char *hard = archive_entry_hardlink(entry), *soft = archive_entry_symlink(entry);
    if (hard || !soft)
        return hard ? path_clean(arena, hard) : NULL;
    size_t directory = (size_t)(basename(path) - path);
    for (; starts_with(soft, "../") && directory; soft += strlen("../"))
        for (directory--; directory && path[directory - 1] != '/';)
            directory--;
    return path_clean(arena, arena_format(arena, "%.*s%.*s", (int)directory, path, MEMBER_PATH_MAX, soft));
}

static int list_members(struct source *source, struct archive *tar, struct error *err)
{
    struct archive_entry *entry;
    for (int outcome; (outcome = archive_read_next_header(tar, &entry)) != ARCHIVE_EOF;) {
        const char *name = outcome == ARCHIVE_OK || outcome == ARCHIVE_WARN ? archive_entry_pathname(entry) : NULL;
        if (!name)
            return fail_archive(tar, err);
        if (source->member_count == MEMBERS_MAX || strlen(name) > MEMBER_PATH_MAX)
            return fail(err, ERROR_TOO_LARGE, "the archive has more than %d members, or a name of more than %d bytes",
                        MEMBERS_MAX, MEMBER_PATH_MAX);
        struct blob blob = {.fd = source->file.fd,
                            .offset = (uint64_t)archive_filter_bytes(tar, 0),
                            .size = (uint64_t)archive_entry_size(entry)};
        if (blob.offset > source->file.size || blob.size > source->file.size - blob.offset)
            return fail(err, ERROR_BAD_IMAGE, "the archive is truncated within %.200s; get a new copy", name);
        const char *path = path_clean(source->arena, name);
        const char *link = link_of(source->arena, entry, path);
        /* tar writes a file that it was given twice as a link to itself. */
        *ARENA_PUSH(source->arena, source->members, source->member_count) =
            (struct archive_member){.path = link && strcmp(link, path) == 0 ? NULL : path, .link = link, .blob = blob};
    }
    return 0;
}

int source_index_archive(struct source *source, struct error *err)
{
    if (decompress_if_needed(source, err) < 0)
        return -1;
    struct archive *tar = archive_read_new();
    archive_read_support_format_tar(tar);
    lseek(source->file.fd, 0, SEEK_SET);
    int outcome = archive_read_open_fd(tar, source->file.fd, (size_t)16 * TAR_BLOCK_BYTES) == ARCHIVE_OK
                      ? list_members(source, tar, err)
                      : fail_archive(tar, err);
    archive_read_free(tar);
    return outcome;
}

static const struct archive_member *find_member(const struct source *source, const char *path, int links_left)
{
    for (size_t i = source->member_count; links_left && i-- > 0;) {
        const struct archive_member *member = &source->members[i];
        if (member->path && strcmp(member->path, path) == 0)
            return member->link ? find_member(source, member->link, links_left - 1) : member;
    }
    return NULL;
}

int source_find(const struct source *source, const char *path, struct blob *blob, struct error *err)
{
    struct stat status;
    if (!source->is_directory) {
        const struct archive_member *member = find_member(source, path_clean(source->arena, path), LINKS_MAX);
        if (!member)
            return fail(err, ERROR_BAD_IMAGE, "the archive lacks %.200s; it is truncated, or was saved without it",
                        path);
        *blob = member->blob;
        return 0;
    }
    int fd = parent_request(ASK_MEMBER, path);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail(err, ERROR_BAD_IMAGE, "cannot read %.200s: %s", path,
                    errno == EXDEV ? "it is not a regular file inside the directory" : strerror(errno));
    *blob = (struct blob){.fd = fd, .offset = 0, .size = (uint64_t)status.st_size};
    return 0;
}

void source_release(const struct source *source, struct blob blob)
{
    if (source->is_directory)
        close(blob.fd);
}

bool source_has(const struct source *source, const char *path)
{
    struct blob blob;
    struct error ignored;
    if (source_find(source, path, &blob, &ignored) < 0)
        return false;
    source_release(source, blob);
    return true;
}
