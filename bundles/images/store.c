#include "bundles/images/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bundles/volumes/store.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"

#define FORMAT_VERSION "1"
#define IMAGE_PATH(digest) image_path((char[sizeof("sha256/") + DIGEST_HEX_LENGTH]){0}, (digest))

enum { NAMES_BYTES_MAX = 16 << 20 };

static const char *image_path(char *out, const struct digest *digest)
{
    snprintf(out, sizeof("sha256/") + DIGEST_HEX_LENGTH, "sha256/%s", digest->hex);
    return out;
}

static int open_directory(int dir, const char *path)
{
    return openat(dir, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* The lock lasts until the descriptor that is returned is closed. */
static int lock_store(const struct store *store, struct error *err)
{
    AUTO_CLOSE int lock = open_directory(store->fd, ".");
    if (lock < 0 || lock_until(lock, LOCK_EX, clock_now() + 300 * SECOND) < 0)
        return fail(err, ERROR_SYSTEM, "cannot lock %.300s/images: %s", store->state_path, lock_failure());
    return take_fd(&lock);
}

static int replace_file(const struct store *store, const char *name, const char *text, struct error *err)
{
    AUTO_CLOSE int fd = openat(store->fd, "next", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0 && write_all(fd, text, strlen(text)) == 0 && fsync(fd) == 0 &&
        renameat(store->fd, "next", store->fd, name) == 0) {
        fsync(store->fd);
        return 0;
    }
    error_set_errno(err, "cannot write %.300s/images/%s", store->state_path, name);
    unlinkat(store->fd, "next", 0);
    return -1;
}

static int create_layout(const struct store *store, struct error *err)
{
    AUTO_CLOSE int lock = lock_store(store, err);
    if (lock < 0 || make_directories(store->fd, "sha256", 0700, err) < 0 ||
        make_directories(store->fd, "tmp", 0700, err) < 0)
        return -1;
    return replace_file(store, "version", FORMAT_VERSION "\n", err);
}

int store_open(struct store *store, const struct state *state, enum state_mode mode, struct error *err)
{
    char version[16];
    *store = (struct store){state->path, -1};
    if (state->fd < 0 || (mode == STATE_EXISTING && faccessat(state->fd, "images", F_OK, 0) < 0 && errno == ENOENT))
        return 0;
    if ((store->fd = state_directory(state, "images", err)) < 0)
        return -1;
    if (read_line_file(store->fd, "version", version, sizeof(version)) < 0) {
        if (errno != ENOENT)
            return fail_errno(err, "cannot read %.300s/images/version", state->path);
        if (mode == STATE_CREATE)
            return create_layout(store, err);
        store_close(store);
        return 0;
    }
    if (strcmp(version, FORMAT_VERSION) != 0)
        return fail(err, ERROR_UNSUPPORTED,
                    "the image store %.300s/images has format %s, and this runtier knows only " FORMAT_VERSION
                    "; upgrade runtier, or use another --state-dir",
                    state->path, version);
    return 0;
}

void store_close(struct store *store)
{
    close_fd(&store->fd);
}

/* A line is NAME DIGEST. For a pulled image, the digest of the manifest that the registry served follows. */
static bool parse_line(char *line, struct named_image *named)
{
    named->name = strsep(&line, " ");
    const char *digest = strsep(&line, " ");
    return image_name_is_valid(named->name) && digest && digest_parse(digest, &named->digest) &&
           (!line || digest_parse(line, &named->pulled));
}

int store_read_catalog(const struct store *store, struct arena *arena, struct image_catalog *catalog, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    *catalog = (struct image_catalog){0};
    if (store->fd < 0 || (faccessat(store->fd, "names", F_OK, 0) < 0 && errno == ENOENT))
        return 0;
    if (read_file(store->fd, "names", NAMES_BYTES_MAX, &text, err) < 0)
        return fail_within(err, "the image store in %.300s", store->state_path);
    char *rest = arena_string(arena, buffer_text(&text));
    for (char *line; (line = strsep(&rest, "\n")) && (*line || rest);)
        if (!parse_line(line, ARENA_PUSH(arena, catalog->items, catalog->count)))
            return fail(err, ERROR_SYSTEM,
                        "line %zu of %.300s/images/names is damaged; delete it, and import that image again",
                        catalog->count, store->state_path);
    return 0;
}

/* An entry without a name is left out. */
static int write_catalog(const struct store *store, const struct image_catalog *catalog, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    for (size_t i = 0; i < catalog->count; i++) {
        const struct named_image *named = &catalog->items[i];
        if (named->name)
            buffer_format(&text, "%s " DIGEST_PREFIX "%s%s%s\n", named->name, named->digest.hex,
                          named->pulled.hex[0] ? " " DIGEST_PREFIX : "", named->pulled.hex);
    }
    return replace_file(store, "names", buffer_text(&text), err);
}

int store_list(const struct store *store, struct arena *arena, struct names *digests, struct error *err)
{
    struct names found = {0};
    *digests = found;
    if (store->fd >= 0 && list_directory(arena, store->fd, "sha256", &found) < 0)
        return fail_errno(err, "cannot list %.300s/images/sha256", store->state_path);
    for (size_t i = 0; i < found.count; i++)
        if (strlen(found.items[i]) == DIGEST_HEX_LENGTH && is_hex(found.items[i], DIGEST_HEX_LENGTH))
            names_add(arena, digests, found.items[i]);
    return 0;
}

int store_hold(const struct store *store, const struct digest *digest)
{
    struct stat held, present;
    errno = ENOENT;
    AUTO_CLOSE int fd = store->fd < 0 || !digest->hex[0] ? -1 : open_directory(store->fd, IMAGE_PATH(digest));
    if (fd < 0)
        return -1;
    /* The image may have been locked for removal, or moved away, since it was opened. */
    if (flock(fd, LOCK_SH | LOCK_NB) == 0 && fstat(fd, &held) == 0 &&
        fstatat(store->fd, IMAGE_PATH(digest), &present, 0) == 0 && held.st_ino == present.st_ino)
        return take_fd(&fd);
    errno = ENOENT;
    return -1;
}

static int fail_not_found(struct arena *arena, const struct image_catalog *catalog, const char *reference,
                          struct error *err)
{
    struct names known = {0};
    for (size_t i = 0; i < catalog->count; i++)
        names_add(arena, &known, catalog->items[i].name);
    return fail(err, ERROR_IMAGE_NOT_FOUND,
                "there is no image \"%.400s\"; images are added with `runtier image import` or `pull`%s%s", reference,
                known.count ? "; " : "", known.count ? SUGGEST(reference, &known) : "");
}

int store_hold_reference(const struct store *store, const char *reference, struct digest *digest, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct image_catalog catalog;
    if (store_read_catalog(store, &arena, &catalog, err) < 0)
        return -1;
    *digest = catalog_resolve(&catalog, reference);
    int held = store_hold(store, digest);
    if (held < 0 && errno == ENOENT)
        return fail_not_found(&arena, &catalog, reference, err);
    return held < 0 ? fail_errno(err, "cannot open the image %.400s", reference) : held;
}

char *store_rootfs_path(struct arena *arena, const struct store *store, const struct digest *digest)
{
    return arena_format(arena, "%s/images/%s/" STORE_ROOTFS, store->state_path, IMAGE_PATH(digest));
}

static void name_staging(struct staging *staging, const struct store *store)
{
    *staging = (struct staging){.store = store, .path = "tmp/", .fd = -1};
    random_id(staging->path + strlen(staging->path));
}

int staging_begin(struct staging *staging, const struct store *store, struct error *err)
{
    size_t cleared = 0;
    name_staging(staging, store);
    store_sweep(store, &cleared, err);
    AUTO_CLOSE int lock = lock_store(store, err);
    if (lock < 0)
        return -1;
    if (mkdirat(store->fd, staging->path, 0700) < 0 || (staging->fd = open_directory(store->fd, staging->path)) < 0 ||
        flock(staging->fd, LOCK_SH | LOCK_NB) < 0)
        return fail_errno(err, "cannot make a directory in %.300s/images/tmp", store->state_path);
    return 0;
}

void staging_end(struct staging *staging)
{
    if (staging->fd >= 0)
        remove_tree(staging->store->fd, staging->path);
    close_fd(&staging->fd);
}

static int set_name(const struct store *store, const struct named_image *named, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct image_catalog catalog;
    if (store_read_catalog(store, &arena, &catalog, err) < 0)
        return -1;
    const struct named_image *old = catalog_find(&catalog, named->name);
    if (old && strcmp(old->digest.hex, named->digest.hex) == 0 && strcmp(old->pulled.hex, named->pulled.hex) == 0)
        return 0;
    if (old)
        catalog.items[old - catalog.items] = *named;
    else
        *ARENA_PUSH(&arena, catalog.items, catalog.count) = *named;
    return write_catalog(store, &catalog, err);
}

int store_commit(const struct store *store, const struct staging *staging, const struct named_image *named,
                 struct error *err)
{
    /* Without this sync, a power cut could leave empty files stored under the image's digest. */
    if (staging && syncfs(staging->fd) < 0)
        return fail_errno(err, "cannot write the image to the disk of %.300s", store->state_path);
    AUTO_CLOSE int lock = lock_store(store, err);
    if (lock < 0)
        return -1;
    const char *path = IMAGE_PATH(&named->digest);
    bool moved = staging && renameat(store->fd, staging->path, store->fd, path) == 0;
    if (staging && !moved && errno != ENOTEMPTY && errno != EEXIST)
        return fail_errno(err, "cannot move the image into %.300s/images", store->state_path);
    AUTO_CLOSE int images = moved ? open_directory(store->fd, "sha256") : -1;
    if (moved)
        fsync(images);
    if (set_name(store, named, err) == 0)
        return 0;
    if (moved)
        renameat(store->fd, path, store->fd, staging->path);
    return -1;
}

/*
 * The caller must hold the store's lock. Returns 0 if the image is in use. Otherwise it returns 1, and the image has
 * been moved to `trash`, which the caller deletes with staging_end.
 */
static int move_to_trash(const struct store *store, const struct digest *digest, struct staging *trash,
                         struct error *err)
{
    name_staging(trash, store);
    trash->fd = open_directory(store->fd, IMAGE_PATH(digest));
    if (trash->fd < 0 && errno == ENOENT)
        return 1;
    bool is_locked = trash->fd >= 0 && flock(trash->fd, LOCK_EX | LOCK_NB) == 0;
    bool is_in_use = is_locked ? volumes_use_image(store->state_path, digest) : errno == EWOULDBLOCK;
    if (is_locked && !is_in_use && renameat(store->fd, IMAGE_PATH(digest), store->fd, trash->path) == 0)
        return 1;
    close_fd(&trash->fd);
    return is_in_use ? 0 : fail_errno(err, "cannot remove the image " DIGEST_PREFIX "%s", digest->hex);
}

int store_remove(const struct store *store, const char *reference, struct digest *digest, bool *deleted,
                 struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    /* This is declared before the lock, so that the slow deletion happens after the lock is released. */
    CLEANUP(staging_end) struct staging trash = {.fd = -1};
    struct image_catalog catalog;
    AUTO_CLOSE int lock = store->fd < 0 ? -1 : lock_store(store, err);
    if ((store->fd >= 0 && lock < 0) || store_read_catalog(store, &arena, &catalog, err) < 0)
        return -1;
    const struct named_image *named = catalog_find(&catalog, reference);
    *digest = named ? named->digest : catalog_resolve(&catalog, reference);
    if (!named && (!digest->hex[0] || faccessat(store->fd, IMAGE_PATH(digest), F_OK, 0) < 0))
        return fail_not_found(&arena, &catalog, reference, err);

    *deleted = !named || catalog_names_of(&arena, &catalog, digest).count == 1;
    int moved = *deleted ? move_to_trash(store, digest, &trash, err) : 1;
    if (moved == 0)
        return fail(err, ERROR_IMAGE_IN_USE,
                    "the image %.400s is in use; remove it when its jobs have ended, and its sessions and snapshots "
                    "are deleted",
                    reference);
    if (moved < 0)
        return -1;
    /* Removing the record first frees a block, so that the names can be written even on a full disk. */
    if (trash.fd >= 0)
        remove_tree(trash.fd, STORE_RECORD);
    for (size_t i = 0; i < catalog.count; i++)
        if (named ? named == &catalog.items[i] : strcmp(catalog.items[i].digest.hex, digest->hex) == 0)
            catalog.items[i].name = NULL;
    return write_catalog(store, &catalog, err);
}

static bool is_kept(const struct image_catalog *catalog, const struct names *kept, const struct digest *digest)
{
    for (size_t i = 0; i < kept->count; i++) {
        struct digest pinned = catalog_resolve(catalog, kept->items[i]);
        if (strcmp(pinned.hex, digest->hex) == 0)
            return true;
    }
    return false;
}

int store_collect_garbage(const struct store *store, const struct names *kept, struct arena *arena,
                          struct names *removed, struct error *err)
{
    struct names digests;
    if (store_list(store, arena, &digests, err) < 0)
        return -1;
    for (size_t i = 0; i < digests.count; i++) {
        CLEANUP(staging_end) struct staging trash = {.fd = -1};
        struct image_catalog catalog;
        struct digest digest;
        memcpy(digest.hex, digests.items[i], sizeof(digest.hex));
        AUTO_CLOSE int lock = lock_store(store, err);
        if (lock < 0 || store_read_catalog(store, arena, &catalog, err) < 0)
            return -1;
        if (catalog_names_of(arena, &catalog, &digest).count || is_kept(&catalog, kept, &digest))
            continue;
        if (move_to_trash(store, &digest, &trash, err) < 0)
            return -1;
        if (trash.fd >= 0)
            names_add(arena, removed, arena_format(arena, DIGEST_PREFIX "%s", digest.hex));
    }
    return 0;
}

int store_sweep(const struct store *store, size_t *cleared, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names entries = {0};
    if (store->fd < 0)
        return 0;
    if (list_directory(&arena, store->fd, "tmp", &entries) < 0)
        return fail_errno(err, "cannot list %.300s/images/tmp", store->state_path);
    for (size_t i = 0; i < entries.count; i++) {
        /*
         * While the store is locked, no entry is between being created and being locked, or being committed as an
         * image.
         */
        AUTO_CLOSE int lock = lock_store(store, err);
        if (lock < 0)
            return -1;
        const char *path = arena_format(&arena, "tmp/%s", entries.items[i]);
        AUTO_CLOSE int entry = open_directory(store->fd, path);
        if (entry < 0 || flock(entry, LOCK_EX | LOCK_NB) < 0)
            continue;
        close_fd(&lock);
        if (remove_tree(store->fd, path) < 0)
            return fail_errno(err, "cannot remove %.300s/images/%s", store->state_path, path);
        ++*cleared;
    }
    return 0;
}
