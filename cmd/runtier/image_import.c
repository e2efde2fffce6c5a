/* Opens the source of an image: a path, stdin, or a registry by way of skopeo. */
#include "cmd/runtier/image_import.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bundles/images/unpacker_protocol.h"
#include "runtime/base/field.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/text.h"

static const struct {
    const char *prefix, *form;
} transports[] = {{"oci:", FORM_DIRECTORY}, {"oci-archive:", FORM_ARCHIVE}, {"docker-archive:", FORM_ARCHIVE}};

/* tar sorts the entries and uses numeric owners, so that the same folder always gives the same digest. */
static int import_folder(const struct store *store, int folder, struct named_image *named, bool *existed,
                         struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    CLEANUP(child_kill) struct child packer = CHILD_NONE;
    const char *tar = find_program(&arena, "tar");
    int ends[2];
    if (!tar)
        return fail(err, ERROR_SYSTEM, "importing a folder needs GNU tar; install it");
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot make a pipe");
    AUTO_CLOSE int reading = ends[0], writing = ends[1];
    if (child_start(&packer,
                    KEYS(tar, "--create", "--file=-", "--format=gnu", "--sort=name", "--numeric-owner",
                         "--one-file-system", "--directory=/proc/self/fd/3", "."),
                    writing, &folder, 1, false, err) < 0)
        return -1;
    packer.name = "tar";
    close_fd(&writing);
    return image_unpack(store,
                        &(struct import_source){.form = FORM_ROOTFS, .tag = "", .fd = reading, .producer = &packer},
                        named, existed, err);
}

/* Both a path and a tag may have colons in them, so the longest path that exists is taken. */
static const char *split_tag(char *path)
{
    for (char *end = path + strlen(path); end; end = memrchr(path, ':', (size_t)(end - path))) {
        char cut = *end;
        *end = '\0';
        if (strcmp(path, "-") == 0 || access(path, F_OK) == 0)
            return cut ? end + 1 : "";
        *end = cut;
    }
    return "";
}

int image_import(const struct store *store, const char *typed, struct named_image *named, bool *existed,
                 struct error *err)
{
    AUTO_FREE char *copy = xformat("%s", typed);
    struct import_source source = {FORM_UNKNOWN, ""};
    struct stat status;
    char *path = copy;
    for (size_t i = 0; i < COUNT_OF(transports) && path == copy; i++) {
        if (starts_with(typed, transports[i].prefix)) {
            path += strlen(transports[i].prefix);
            source = (struct import_source){transports[i].form, split_tag(path)};
        }
    }
    AUTO_CLOSE int fd =
        strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0) {
        error_set_errno(err, "cannot open %.300s", path);
        return fail_as(err, ERROR_INVALID_REQUEST,
                       "a source is oci:DIR[:TAG], oci-archive:FILE, docker-archive:FILE, a folder or a tar");
    }
    if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode))
        return fail(err, ERROR_INVALID_REQUEST, "it is a terminal or a device; give a file, a folder or a pipe");
    bool wants_directory = strcmp(source.form, FORM_DIRECTORY) == 0;
    if (path != copy && wants_directory != S_ISDIR(status.st_mode))
        return fail(err, ERROR_INVALID_REQUEST, "oci: takes a directory, and oci-archive: and docker-archive: a file");
    if (S_ISDIR(status.st_mode) && !wants_directory && faccessat(fd, "oci-layout", F_OK, 0) < 0)
        return import_folder(store, fd, named, existed, err);
    source.form = S_ISDIR(status.st_mode) ? FORM_DIRECTORY : source.form;
    source.fd = fd;
    return image_unpack(store, &source, named, existed, err);
}

static int run_skopeo(const char *const *arguments, int output, int directory, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    CLEANUP(child_kill) struct child skopeo = CHILD_NONE;
    struct names command = {0};
    names_add(&arena, &command, find_program(&arena, "skopeo"));
    if (!command.items[0])
        return fail(err, ERROR_SYSTEM, "skopeo is not installed; install it (on Debian: apt-get install skopeo)");
    do
        names_add(&arena, &command, *arguments);
    while (*arguments++);
    if (child_start(&skopeo, command.items, output, &directory, directory >= 0, true, err) == 0 &&
        child_finish(&skopeo, err) == 0)
        return 0;
    if (strstr(err->message, "HTTP response to HTTPS client"))
        return fail_within(err, "a registry without TLS must be marked `insecure` in registries.conf");
    return -1;
}

static int ask_registry(const char *remote, struct digest *served, struct error *err)
{
    struct sha256_ctx hash;
    AUTO_CLOSE int manifest = memfd_create("manifest", MFD_CLOEXEC);
    if (manifest < 0)
        return fail_errno(err, "cannot make a file in memory");
    if (run_skopeo(KEYS("--command-timeout=5m", "inspect", "--raw", remote), manifest, -1, err) < 0)
        return -1;
    sha256_init(&hash);
    digest_add_file(&hash, manifest);
    *served = digest_finish(&hash);
    return 0;
}

/* With both a tag and a digest, the digest decides, as in Docker. skopeo refuses to be given both. */
static const char *remote_name(struct arena *arena, const char *name)
{
    const char *digest = strchr(name, '@'), *tag = digest ? memrchr(name, ':', (size_t)(digest - name)) : NULL;
    if (!tag || strchr(tag, '/'))
        return arena_format(arena, "docker://%s", name);
    return arena_format(arena, "docker://%.*s%s", (int)(tag - name), name, digest);
}

int image_pull(const struct store *store, struct named_image *named, bool *existed, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const char *remote = remote_name(&arena, named->name);
    struct image_catalog catalog;
    if (ask_registry(remote, &named->pulled, err) < 0 || store_read_catalog(store, &arena, &catalog, err) < 0)
        return -1;
    /*
     * The download can be skipped only after a pull under the same name, since the signature policy depends on the
     * name.
     */
    const struct named_image *earlier = catalog_find(&catalog, named->name);
    AUTO_CLOSE int held =
        earlier && strcmp(earlier->pulled.hex, named->pulled.hex) == 0 ? store_hold(store, &earlier->digest) : -1;
    if ((*existed = held >= 0)) {
        *named = (struct named_image){.name = named->name, .digest = earlier->digest, .pulled = earlier->pulled};
        return 0;
    }

    /* Unlike oci:, the form dir: keeps the manifest as it was served, and so its digest. */
    CLEANUP(staging_end) struct staging download;
    struct digest afterwards;
    if (staging_begin(&download, store, err) < 0 ||
        run_skopeo(KEYS("--command-timeout=6h", "copy", isatty(STDERR_FILENO) ? "--quiet=false" : "--quiet", remote,
                        "dir:/proc/self/fd/3/image"),
                   isatty(STDERR_FILENO) ? STDERR_FILENO : -1, download.fd, err) < 0 ||
        ask_registry(remote, &afterwards, err) < 0)
        return -1;
    if (strcmp(afterwards.hex, named->pulled.hex) != 0)
        return fail(err, ERROR_SYSTEM, "its tag was moved during the download; try again");
    AUTO_CLOSE int image = openat(download.fd, "image", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (image < 0)
        return fail_errno(err, "cannot open what skopeo fetched");
    return image_unpack(store, &(struct import_source){.form = FORM_PULLED, .tag = "", .fd = image, .producer = NULL},
                        named, existed, err);
}
