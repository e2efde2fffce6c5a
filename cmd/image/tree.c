#include "cmd/image/tree.h"

#include <archive_entry.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bundles/images/unpacker_protocol.h"
#include "cmd/image/stream.h"
#include "runtime/base/files.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/base/user.h"
#include "runtime/wire/layout.h"

#define WHITEOUT ".wh."
#define OPAQUE WHITEOUT WHITEOUT ".opq"

enum { NEW_PATH_SLOTS = IMAGE_ENTRIES_MAX + IMAGE_ENTRIES_MAX / 4, LINKS_MAX = 40 };
enum { DEVICES_MAX = 16384 };

static uint64_t hash_path(const struct tree *tree, const char *directory, const char *name)
{
    uint64_t hash = tree->seed;
    for (const char *const *part = (const char *const[]){directory, "/", name, NULL}; *part; part++)
        for (const char *at = *part; *at; at++) {
            hash = (hash ^ (uint8_t)*at) * UINT64_C(0x9e3779b97f4a7c15);
            hash ^= hash >> 32;
        }
    return hash + (hash == 0);
}

static uint64_t *new_path_slot(const struct tree *tree, const char *directory, const char *name, uint64_t *hash)
{
    *hash = hash_path(tree, directory, name);
    uint64_t slot = *hash % NEW_PATH_SLOTS;
    while (tree->new_paths[slot] && tree->new_paths[slot] != *hash)
        slot = (slot + 1) % NEW_PATH_SLOTS;
    return &tree->new_paths[slot];
}

static bool is_new_path(const struct tree *tree, const char *directory, const char *name)
{
    uint64_t hash;
    return !tree->new_paths || *new_path_slot(tree, directory, name, &hash);
}

/* Each path in the set was counted against IMAGE_ENTRIES_MAX, so the set never fills. */
static void mark_new_path(struct tree *tree, const char *directory, const char *name)
{
    uint64_t hash, *slot = tree->new_paths ? new_path_slot(tree, directory, name, &hash) : NULL;
    if (slot)
        *slot = hash;
}

static int count_entry(struct tree *tree, struct error *err)
{
    if (++tree->entries > IMAGE_ENTRIES_MAX)
        return fail(err, ERROR_TOO_LARGE, "it has more than the maximum of %d entries", IMAGE_ENTRIES_MAX);
    return 0;
}

/* Restores the directory's times, since adding entries must not change the times that the image gives it. */
static void leave_parent(struct tree *tree)
{
    if (tree->parent >= 0)
        futimens(tree->parent, tree->parent_times);
    close_fd(&tree->parent);
}

static int make_missing_directory(struct tree *tree, const char *path, struct error *err)
{
    AUTO_FREE char *above = xformat("%.*s", (int)(basename(path) - path), path);
    struct stat status;
    if (count_entry(tree, err) < 0)
        return -1;
    if (fstatat(AT_FDCWD, above, &status, 0) < 0 || mkdirat(AT_FDCWD, path, 0755) < 0)
        return fail_write(path, err);
    utimensat(AT_FDCWD, above, (struct timespec[]){status.st_atim, status.st_mtim}, 0);
    return 0;
}

/*
 * Resolves `path` and appends it to `real`, which is a directory without symlinks, or "" for the root. With
 * `create_missing`, missing directories are made, even behind a dangling link. Returns 1 if the directory exists, 0 if
 * it does not, or -1.
 */
static int resolve(struct tree *tree, char *real, const char *path, bool create_missing, int *links_left,
                   struct error *err)
{
    AUTO_FREE char *copy = xformat("%s", path), *target = xcalloc(1, PATH_MAX);
    if (*path == '/')
        *real = '\0';
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
        size_t length = strlen(real), depth = 0;
        struct stat status = {.st_mode = S_IFDIR};
        if (strcmp(name, "..") == 0 && length)
            *strrchr(real, '/') = '\0';
        if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
            continue;
        for (const char *at = real; *at; at++)
            depth += *at == '/';
        if (depth >= IMAGE_DEPTH_MAX || length + strlen(name) + 2 > PATH_MAX - NAME_MAX)
            return fail(err, ERROR_TOO_LARGE, "it lies more than %d directories or %d bytes deep", IMAGE_DEPTH_MAX,
                        PATH_MAX - NAME_MAX);
        snprintf(real + length, PATH_MAX - length, "/%s", name);
        bool missing = fstatat(AT_FDCWD, real, &status, AT_SYMLINK_NOFOLLOW) < 0;
        if (missing && create_missing && make_missing_directory(tree, real, err) < 0)
            return -1;
        if ((missing && !create_missing) || (!S_ISDIR(status.st_mode) && !S_ISLNK(status.st_mode)))
            return create_missing ? fail(err, ERROR_BAD_IMAGE, "%.300s is not a directory", real) : 0;
        ssize_t got = S_ISLNK(status.st_mode) ? readlinkat(AT_FDCWD, real, target, PATH_MAX - 1) : 0;
        if (got < 0 || (got && --*links_left < 0))
            return fail(err, ERROR_BAD_IMAGE, "%.300s is a loop of symlinks", real);
        target[got] = real[length] = '\0';
        if (!got && create_missing)
            mark_new_path(tree, real, name);
        if (!got)
            real[length] = '/';
        int found = got ? resolve(tree, real, target, create_missing, links_left, err) : 1;
        if (found <= 0)
            return found;
    }
    return 1;
}

static int enter_parent(struct tree *tree, const char *named, bool create_missing, struct error *err)
{
    struct stat status;
    int links_left = LINKS_MAX;
    if (create_missing && tree->parent >= 0 && strcmp(named, tree->parent_as_named) == 0)
        return 1;
    leave_parent(tree);
    tree->parent_path[0] = '\0';
    int found = resolve(tree, tree->parent_path, named, create_missing, &links_left, err);
    if (found <= 0)
        return found;
    tree->parent = open(tree->parent_path[0] ? tree->parent_path : "/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (tree->parent < 0 || fstat(tree->parent, &status) < 0)
        return fail_errno(err, "cannot open its directory");
    tree->parent_times[0] = status.st_atim;
    tree->parent_times[1] = status.st_mtim;
    snprintf(tree->parent_as_named, PATH_MAX, "%s", named);
    return 1;
}

static int remove_older(const struct tree *tree, int dir, const char *dir_path, const char *name, bool keep_new);

/* remove_tree is not used, because it holds all of a directory's names in memory. */
static int remove_older_within(const struct tree *tree, int dir, const char *name, const char *path, bool keep_new)
{
    struct stat status;
    int fd = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = fd < 0 || fstat(fd, &status) < 0 ? NULL : fdopendir(fd);
    if (!listing)
        return errno == ENOTDIR || errno == ELOOP || errno == ENOENT ? 0 : -1;
    int outcome = 0;
    for (const struct dirent *entry; outcome == 0 && (entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            outcome = remove_older(tree, fd, path, entry->d_name, keep_new);
    futimens(fd, (struct timespec[]){status.st_atim, status.st_mtim});
    closedir(listing);
    return outcome;
}

/* With `keep_new`, whatever this layer created is kept, whether it came before or after the whiteout in the archive. */
static int remove_older(const struct tree *tree, int dir, const char *dir_path, const char *name, bool keep_new)
{
    bool is_kept = keep_new && is_new_path(tree, dir_path, name);
    if (!is_kept && (unlinkat(dir, name, 0) == 0 || errno == ENOENT))
        return 0;
    AUTO_FREE char *path = xformat("%s/%s", dir_path, name);
    if (remove_older_within(tree, dir, name, path, is_kept) < 0)
        return -1;
    return is_kept ? 0 : unlinkat(dir, name, AT_REMOVEDIR);
}

static int apply_whiteout(struct tree *tree, const char *directory, const char *name, struct error *err)
{
    const char *hidden = name + strlen(WHITEOUT);
    if (!*hidden || strcmp(hidden, ".") == 0 || strcmp(hidden, "..") == 0)
        return fail(err, ERROR_BAD_IMAGE, "it is a whiteout of no file");
    int found = enter_parent(tree, directory, false, err);
    if (found > 0 &&
        (strcmp(name, OPAQUE) == 0 ? remove_older_within(tree, tree->parent, ".", tree->parent_path, true)
                                   : remove_older(tree, tree->parent, tree->parent_path, hidden, true)) < 0)
        return fail_errno(err, "cannot remove what it hides");
    leave_parent(tree);
    return found < 0 ? -1 : 0;
}

static int write_contents(struct archive *tar, int fd, la_int64_t size, const char *name, struct error *err)
{
    const void *bytes;
    size_t length;
    la_int64_t offset, end = 0;
    for (int outcome; (outcome = archive_read_data_block(tar, &bytes, &length, &offset)) != ARCHIVE_EOF;) {
        if (outcome != ARCHIVE_OK || offset < end || offset > size || length > (uint64_t)(size - offset))
            return fail_archive(tar, err);
        if ((offset != end && lseek(fd, offset, SEEK_SET) < 0) || write_all(fd, bytes, length) < 0)
            return fail_write(name, err);
        end = offset + (la_int64_t)length;
    }
    return end < size && ftruncate(fd, size) < 0 ? fail_write(name, err) : 0;
}

static uint32_t owner_of(la_int64_t id)
{
    return id >= 0 && id < SANDBOX_ID_COUNT ? (uint32_t)id : NOBODY;
}

/* Set-id bits are dropped from all but directories, where they only make new files inherit the group. */
static int set_attributes(int dir, const char *name, struct archive_entry *entry, struct error *err)
{
    mode_t type = archive_entry_filetype(entry), mode = archive_entry_perm(entry) & (type == S_IFDIR ? 07777 : 01777);
    struct timespec changed = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    if (fchownat(dir, name, owner_of(archive_entry_uid(entry)), owner_of(archive_entry_gid(entry)),
                 AT_SYMLINK_NOFOLLOW) < 0 ||
        (type != S_IFLNK && fchmodat(dir, name, mode, 0) < 0) ||
        utimensat(dir, name, (struct timespec[]){changed, changed}, AT_SYMLINK_NOFOLLOW) < 0)
        return fail_write("its owner, mode and time", err);
    return 0;
}

/* tar writes a file that it was given twice as a hard link to itself, perhaps by way of a symlinked directory. */
static int link_unless_same(const char *original, int dir, const char *name)
{
    struct stat wanted, found;
    if (fstatat(dir, name, &found, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISDIR(found.st_mode) &&
        fstatat(AT_FDCWD, original, &wanted, AT_SYMLINK_NOFOLLOW) == 0 && wanted.st_ino == found.st_ino)
        return 0;
    return linkat(AT_FDCWD, original, dir, name, 0);
}

/* Returns whether the entry is a device, or a hard link to an earlier device. A device is remembered. */
static bool note_device(struct tree *tree, struct archive_entry *entry)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const char *original = archive_entry_hardlink(entry);
    mode_t type = archive_entry_filetype(entry);
    struct stat status;
    if (original ? fstatat(AT_FDCWD, original, &status, AT_SYMLINK_NOFOLLOW) == 0
                 : type == S_IFREG || type == S_IFDIR || type == S_IFLNK || type == S_IFIFO)
        return false;
    const char *named = arena_format(&arena, "/%s", original ? original : archive_entry_pathname(entry));
    uint64_t hash = hash_path(tree, "", path_clean(&arena, named));
    if (!original && tree->device_count < DEVICES_MAX)
        tree->devices[tree->device_count++] = hash;
    for (size_t i = 0; original && i < tree->device_count; i++)
        if (tree->devices[i] == hash)
            return true;
    return !original;
}

/* For a regular file, also stores its descriptor in `*fd`. */
static int create(int dir, const char *name, struct archive_entry *entry, int *fd)
{
    const char *original = archive_entry_hardlink(entry), *target = archive_entry_symlink(entry);
    struct stat status;
    if (original)
        return link_unless_same(original, dir, name);
    switch (archive_entry_filetype(entry)) {
    case S_IFREG:
        return *fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    case S_IFDIR:
        if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode))
            return 0;
        return mkdirat(dir, name, 0700);
    case S_IFLNK:
        return symlinkat(target ? target : "", dir, name);
    default:
        return mknodat(dir, name, S_IFIFO | 0600, 0);
    }
}

static int place_entry(struct tree *tree, struct archive *tar, struct archive_entry *entry, const char *name,
                       struct error *err)
{
    const char *original = archive_entry_hardlink(entry);
    AUTO_CLOSE int fd = -1;
    /* A device is not created, but it still removes whatever an earlier layer had at its path. */
    if (note_device(tree, entry))
        return remove_older(tree, tree->parent, tree->parent_path, name, false) < 0 ? fail_write(name, err) : 0;
    mark_new_path(tree, tree->parent_path, name);
    int made = create(tree->parent, name, entry, &fd);
    if (made < 0 && errno == EEXIST && remove_older(tree, tree->parent, tree->parent_path, name, false) == 0)
        made = create(tree->parent, name, entry, &fd);
    if (made < 0 && original && (errno == ENOENT || errno == EPERM || errno == ENOTDIR))
        return fail(err, ERROR_BAD_IMAGE, "it is a hard link to %.300s, which is no file of the image", original);
    if (made < 0)
        return fail_write(name, err);
    if (fd >= 0 && write_contents(tar, fd, archive_entry_size(entry), name, err) < 0)
        return -1;
    return original ? 0 : set_attributes(tree->parent, name, entry, err);
}

static int apply_entry(struct tree *tree, struct archive *tar, struct archive_entry *entry, const char *named,
                       struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const char *original = archive_entry_hardlink(entry);
    uint64_t size = (uint64_t)archive_entry_size(entry);
    if (count_entry(tree, err) < 0)
        return -1;
    if (size > IMAGE_BYTES_MAX - tree->bytes)
        return fail(err, ERROR_TOO_LARGE, "it takes the image beyond the maximum of %d GiB",
                    (int)(IMAGE_BYTES_MAX >> 30));
    tree->bytes += size;
    if (strlen(named) >= PATH_MAX - 1)
        return fail(err, ERROR_TOO_LARGE, "its name is longer than %d bytes", PATH_MAX - 2);
    if (path_has_dot_dot(named) || (original && path_has_dot_dot(original)))
        return fail(err, ERROR_BAD_IMAGE, "it has a \"..\", which could lead outside the image");

    const char *path = path_clean(&arena, arena_format(&arena, "/%s", named)), *name = basename(path);
    const char *directory = arena_copy(&arena, path, (size_t)(name - path));
    if (starts_with(name, WHITEOUT))
        return apply_whiteout(tree, directory, name, err);
    if (*name)
        return enter_parent(tree, directory, true, err) < 0 ? -1 : place_entry(tree, tar, entry, name, err);
    leave_parent(tree);
    if (archive_entry_filetype(entry) != S_IFDIR)
        return fail(err, ERROR_BAD_IMAGE, "the root must be a directory");
    return set_attributes(AT_FDCWD, "/", entry, err);
}

static int apply_entries(struct tree *tree, struct archive *tar, struct error *err)
{
    struct archive_entry *entry;
    for (int outcome; (outcome = archive_read_next_header(tar, &entry)) != ARCHIVE_EOF;) {
        /* A non-ASCII name causes a warning in the C locale, and is then passed on byte for byte. */
        const char *named = outcome == ARCHIVE_OK || outcome == ARCHIVE_WARN ? archive_entry_pathname(entry) : NULL;
        if (!named)
            return fail_archive(tar, err);
        if (apply_entry(tree, tar, entry, named, err) < 0)
            return fail_within(err, "the entry %.300s", named);
    }
    return 0;
}

int tree_apply_layer(struct tree *tree, struct archive *tar, bool is_first, struct error *err)
{
    if (getrandom(&tree->seed, sizeof(tree->seed), 0) < 0)
        return fail_errno(err, "cannot get random bytes");
    AUTO_FREE uint64_t *new_paths = is_first ? NULL : xcalloc(NEW_PATH_SLOTS, sizeof(*new_paths));
    AUTO_FREE uint64_t *devices = xcalloc(DEVICES_MAX, sizeof(*devices));
    tree->new_paths = new_paths;
    tree->devices = devices;
    tree->device_count = 0;
    tree->parent = -1;
    int outcome = apply_entries(tree, tar, err);
    leave_parent(tree);
    tree->new_paths = tree->devices = NULL;
    return outcome;
}
