/*
 * The unpacker, which is the only process that parses an image's JSON, compression and tar. It confines itself before
 * it reads any of them. `runtier image` starts it (see bundles/images/unpacker_protocol.h), and moves the result into
 * the store if it exits 0.
 */
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/image/confine.h"
#include "cmd/image/manifest.h"
#include "cmd/image/parent.h"
#include "cmd/image/tree.h"
#include "runtime/base/files.h"
#include "runtime/policy/image_names.h"
#include "runtime/wire/accounts.h"
#include "runtime/wire/layout.h"

static int identify(struct source *source, const char *form, const char *tag, struct manifest *manifest,
                    struct error *err)
{
    bool pulled = strcmp(form, FORM_PULLED) == 0;
    source->is_directory = pulled || strcmp(form, FORM_DIRECTORY) == 0;
    if (source->is_directory)
        return pulled ? manifest_of_pull(source, manifest, err) : manifest_of_layout(source, tag, manifest, err);
    if (source_open_file(source, err) < 0)
        return -1;
    if (strcmp(form, FORM_ARCHIVE) == 0 || (strcmp(form, FORM_UNKNOWN) == 0 && source_is_image_archive(source)))
        return source_index_archive(source, err) < 0 ? -1 : manifest_of_layout(source, tag, manifest, err);

    progress_begin("Hashing", source->file.size);
    manifest->digest = blob_digest(source->file);
    *ARENA_PUSH(source->arena, manifest->layers, manifest->layer_count) = (struct layer){.stored = manifest->digest};
    return 0;
}

static int check_digest(const struct digest *stated, struct digest found, const char *form, struct error *err)
{
    if (!stated->hex[0] || strcmp(stated->hex, found.hex) == 0)
        return 0;
    return fail(err, ERROR_BAD_IMAGE,
                "it has the wrong digest%s, " DIGEST_PREFIX "%s instead of " DIGEST_PREFIX
                "%s, so it is truncated or was changed; get a new copy",
                form, found.hex, stated->hex);
}

/* When no digest is given, only the end-of-archive blocks show that a tar was not cut between two entries. */
static int check_closed(struct stream *stream, struct error *err)
{
    if (archive_filter_bytes(stream->tar, 0) - archive_read_header_position(stream->tar) >= TAR_BLOCK_BYTES)
        return 0;
    return fail(err, ERROR_BAD_IMAGE, "the archive is empty or truncated: it lacks the end of a tar; get a new copy");
}

static int apply_layer(struct tree *tree, const struct layer *layer, struct blob blob, bool is_first, struct error *err)
{
    CLEANUP(stream_close) struct stream stream;
    struct digest uncompressed = {0};
    bool applied = stream_open(&stream, blob, err) == 0 && stream_open_tar(&stream, err) == 0 &&
                   tree_apply_layer(tree, stream.tar, is_first, err) == 0 &&
                   (layer->path || check_closed(&stream, err) == 0) &&
                   stream_uncompressed_digest(&stream, &uncompressed, err) == 0;
    /* A wrong digest is reported in preference to any other error in the layer, since it is the likely cause. */
    if ((applied || err->code == ERROR_BAD_IMAGE) &&
        check_digest(&layer->stored, stream_stored_digest(&stream), "", err) < 0)
        return -1;
    return applied ? check_digest(&layer->uncompressed, uncompressed, " once decompressed", err) : -1;
}

static int apply_layers(const struct source *source, struct manifest *manifest, struct error *err)
{
    struct tree tree = {0};
    for (size_t i = 0; i < manifest->layer_count; i++) {
        const struct layer *layer = &manifest->layers[i];
        const char *which = arena_format(source->arena, "layer %zu of %zu", i + 1, manifest->layer_count);
        struct blob blob = source->file;
        if (layer->path && source_find(source, layer->path, &blob, err) < 0)
            return fail_within(err, "%s", which);
        progress_begin(arena_format(source->arena, "Unpacking %s", which), blob.size);
        if (apply_layer(&tree, layer, blob, i == 0, err) < 0)
            return layer->path ? fail_within(err, "%s", which) : -1;
        source_release(source, blob);
    }
    manifest->record.layers = manifest->layer_count;
    manifest->record.entries = tree.entries;
    manifest->record.bytes = tree.bytes;
    return 0;
}

static const char *read_start_of(struct arena *arena, const char *path, size_t length)
{
    char *text = arena_alloc(arena, length + 1, 1);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0 && read(fd, text, length) < 0)
        text[0] = '\0';
    return text;
}

/* A plain root file system does not state its architecture, so that is read from its shell's ELF header. */
static int check_shell_architecture(struct arena *arena, struct error *err)
{
    Elf64_Ehdr header;
    memcpy(&header, read_start_of(arena, "/bin/sh", sizeof(header)), sizeof(header));
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_machine == THIS_ELF_MACHINE)
        return 0;
    return fail(err, ERROR_BAD_IMAGE,
                "its /bin/sh is for another architecture (ELF machine %u), and this machine is linux/" THIS_ARCHITECTURE
                "; build it for this one",
                header.e_machine);
}

static int write_record(struct arena *arena, struct manifest *manifest, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    struct image_record *record = &manifest->record;
    struct account account;
    if (!manifest->user)
        record->user = record->workdir = "";
    /* Most roles do not run as the image's user, so a name that it does not list is no reason to refuse the image. */
    if (*record->user &&
        accounts_find(arena, read_start_of(arena, "/etc/passwd", ACCOUNTS_BYTES_MAX),
                      read_start_of(arena, "/etc/group", ACCOUNTS_BYTES_MAX), record->user, &account)) {
        record->uid = account.ids.uid;
        record->gid = account.ids.gid;
    }
    struct json json = json_to_buffer(&text, JSON_COMPACT);
    json_object(&json, NULL);
    image_record_write(&json, record);
    json_object_end(&json);
    json_finish(&json);
    return write_all(UNPACKER_RECORD, text.data, text.length) < 0 ? fail_write("the image's record", err) : 0;
}

static int unpack(const char *form, const char *tag, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct source source = {.arena = &arena};
    struct manifest manifest = {0};
    if (confine(err) < 0 || identify(&source, form, tag, &manifest, err) < 0)
        return -1;
    if (parent_request(ASK_STORED, arena_format(&arena, DIGEST_PREFIX "%s", manifest.digest.hex)) == 0)
        return 0;
    if (apply_layers(&source, &manifest, err) < 0 || (!manifest.user && check_shell_architecture(&arena, err) < 0))
        return -1;
    return write_record(&arena, &manifest, err);
}

int main(int argc, char **argv)
{
    struct stat status;
    struct error err;
    if (argc != 3 || fstat(UNPACKER_SOCKET, &status) < 0 || !S_ISSOCK(status.st_mode)) {
        fputs("runtier-image is a helper; use runtier image\n", stderr);
        return EXIT_CANNOT_RUN;
    }
    if (unpack(argv[1], argv[2], &err) == 0)
        return 0;
    parent_report_failure(&err);
    return EXIT_CANNOT_RUN;
}
