#include "bundles/image.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "bundles/host_root.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/policy/policy.h"

/*
 * An entry is CACHE/STAMP/{root,digest}. The digest is written last and removed first, so an entry that has one is
 * whole. Users hold a shared lock on the entry; making or removing entries needs the lock on CACHE.
 */
#define CACHE "cache/host"

int image_check_available(const char *name, struct error *err)
{
    if (strcmp(name, HOST_IMAGE) == 0)
        return 0;
    return fail(err, ERROR_UNSUPPORTED, "this version of runtier has only the image \"" HOST_IMAGE "\", not \"%.200s\"",
                name);
}

static bool open_entry(struct image *image, int cache, const char *name)
{
    close_fd(&image->lock);
    image->lock = openat(cache, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (image->lock >= 0 && flock(image->lock, LOCK_SH | LOCK_NB) == 0 &&
        read_line_file(image->lock, "digest", image->digest.hex, sizeof(image->digest.hex)) == 0 &&
        is_hex(image->digest.hex, DIGEST_HEX_LENGTH))
        return true;
    close_fd(&image->lock);
    return false;
}

static int remove_entries_except(int cache, const char *current, size_t *removed, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names entries;
    if (list_directory(&arena, cache, ".", &entries) < 0)
        return fail_errno(err, "cannot list " CACHE);
    for (size_t i = 0; i < entries.count; i++) {
        AUTO_CLOSE int entry = openat(cache, entries.items[i], O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (strcmp(entries.items[i], current) == 0 || entry < 0 || flock(entry, LOCK_EX | LOCK_NB) < 0)
            continue;
        if (remove_tree(entry, "digest") < 0 || remove_tree(cache, entries.items[i]) < 0)
            return fail_errno(err, "cannot remove " CACHE "/%s", entries.items[i]);
        ++*removed;
    }
    return 0;
}

static int make_entry(int cache, const char *name, struct error *err)
{
    AUTO_FREE char *root_path = xformat("%s/root", name);
    AUTO_FREE char *digest_path = xformat("%s/digest", name);
    struct digest digest;
    size_t removed = 0;
    if (remove_entries_except(cache, name, &removed, err) < 0)
        return -1;
    if (remove_tree(cache, name) < 0)
        return fail_errno(err, "cannot remove the unfinished " CACHE "/%s", name);
    if (make_directories(cache, root_path, 0755, err) < 0)
        return -1;
    AUTO_CLOSE int root = openat(cache, root_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (host_root_write(root, &digest, err) == 0 &&
        create_file(cache, digest_path, 0600, digest.hex, DIGEST_HEX_LENGTH, err) == 0)
        return 0;
    remove_tree(cache, name);
    return -1;
}

static int lock_cache(int cache, struct error *err)
{
    return lock_until(cache, LOCK_EX, clock_now() + 60 * SECOND) < 0 ? fail_errno(err, "cannot lock " CACHE) : 0;
}

int image_open(struct image *image, const struct state *state, const char *name, struct error *err)
{
    *image = IMAGE_CLOSED;
    if (image_check_available(name, err) < 0)
        return -1;
    AUTO_CLOSE int cache = state_directory(state, CACHE, err);
    if (cache < 0)
        return -1;

    struct digest stamp = host_root_stamp();
    image->path = xformat("%s/" CACHE "/%s/root", state->path, stamp.hex);
    if (open_entry(image, cache, stamp.hex))
        return 0;
    if (lock_cache(cache, err) < 0 || (!open_entry(image, cache, stamp.hex) && make_entry(cache, stamp.hex, err) < 0))
        return fail_within(err, "cannot prepare the image \"" HOST_IMAGE "\" in %.300s", state->path);
    return open_entry(image, cache, stamp.hex) ? 0 : fail_errno(err, "cannot open %s", image->path);
}

void image_close(struct image *image)
{
    close_fd(&image->lock);
    free(image->path);
    *image = IMAGE_CLOSED;
}

int images_collect_garbage(const struct state *state, size_t *removed, struct error *err)
{
    AUTO_CLOSE int cache = state_directory(state, CACHE, err);
    if (cache < 0 || lock_cache(cache, err) < 0)
        return -1;
    struct digest stamp = host_root_stamp();
    return remove_entries_except(cache, stamp.hex, removed, err);
}
