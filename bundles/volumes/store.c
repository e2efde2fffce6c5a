#include "bundles/volumes/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bundles/volumes/blank.h"
#include "bundles/volumes/volume.h"
#include "runtime/base/files.h"

#define TEMPORARY VOLUMES_DIRECTORY "/tmp"
#define IMAGE_LINK "image"
/* The one volume of a temporary store that is not a private server's. */
#define UNNAMED "sessions/unnamed"

enum { ATTEMPTS_MAX = 100 };

static const char *const kind_directories[] = {[VOLUME_OF_SESSION] = "sessions", [VOLUME_OF_SNAPSHOT] = "snapshots"};

static int open_directory(int dir, const char *path)
{
    return openat(dir, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static int fail_to_write(const struct state *state, struct error *err)
{
    if (errno == ENOSPC || errno == EDQUOT)
        return space_fail(1, err);
    return fail_errno(err, "cannot write to %.300s/" VOLUMES_DIRECTORY, state->path);
}

/* A temporary store that has been deleted is not made again. */
static int open_existing(const struct volume_store *store)
{
    AUTO_FREE char *temporary = xformat(TEMPORARY "/%s", store->owner);
    return openat(store->state->fd, store->owner[0] ? temporary : VOLUMES_DIRECTORY,
                  O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int volume_store_open(const struct volume_store *store, struct error *err)
{
    if (!store->owner[0])
        return state_directory(store->state, VOLUMES_DIRECTORY, err);
    int top = open_existing(store);
    return top < 0 ? fail_to_write(store->state, err) : top;
}

int volume_store_open_kind(const struct volume_store *store, enum volume_kind kind, struct error *err)
{
    AUTO_CLOSE int top = volume_store_open(store, err);
    if (top < 0)
        return -1;
    bool is_there = mkdirat(top, kind_directories[kind], 0700) == 0 ? fsync(top) == 0 : errno == EEXIST;
    int dir = is_there ? open_directory(top, kind_directories[kind]) : -1;
    return dir < 0 ? fail_to_write(store->state, err) : dir;
}

int volume_store_find(const struct volume_store *store, enum volume_kind kind, const char *id)
{
    AUTO_FREE char *path = xformat("%s/%s", kind_directories[kind], id);
    if (strlen(id) != RANDOM_ID_LENGTH || !is_hex(id, RANDOM_ID_LENGTH)) {
        errno = ENOENT;
        return -1;
    }
    AUTO_CLOSE int top = open_existing(store);
    return top < 0 ? -1 : open_directory(top, path);
}

int temporary_store_begin(struct temporary_store *temporary, const struct state *state, struct error *err)
{
    char *name = temporary->store.owner;
    *temporary = (struct temporary_store){.store.state = state, .lock = -1};
    AUTO_CLOSE int parent = state_directory(state, TEMPORARY, err);
    if (parent < 0)
        return -1;
    /* A sweep may take the directory between its creation and its locking. */
    for (int attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
        random_id(name);
        if (mkdirat(parent, name, 0700) < 0)
            break;
        temporary->lock = open_directory(parent, name);
        if (flock(temporary->lock, LOCK_EX | LOCK_NB) == 0 && is_same_file(temporary->lock, parent, name))
            return 0;
        close_fd(&temporary->lock);
    }
    return fail_to_write(state, err);
}

static void for_each_entry(int top, const char *path, void (*visit)(int dir, void *context), void *context)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names entries = {0};
    AUTO_CLOSE int parent = open_directory(top, path);
    if (parent >= 0)
        list_directory(&arena, parent, ".", &entries);
    for (size_t i = 0; i < entries.count; i++) {
        AUTO_CLOSE int dir = open_directory(parent, entries.items[i]);
        if (dir >= 0)
            visit(dir, context);
    }
}

struct visitor {
    void (*visit)(int dir, void *context);
    void *context;
};

static void for_each_in_store(int top, void *visitor)
{
    const struct visitor *each = visitor;
    for (size_t i = 0; i < COUNT_OF(kind_directories); i++)
        for_each_entry(top, kind_directories[i], each->visit, each->context);
}

static void for_each_volume(int state, struct visitor visitor)
{
    AUTO_CLOSE int top = openat(state, VOLUMES_DIRECTORY, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for_each_in_store(top, &visitor);
    for_each_entry(top, "tmp", for_each_in_store, &visitor);
}

static void delete_volume(int dir, void *unused)
{
    (void)unused;
    volume_delete(dir);
}

static int delete_temporary(const struct state *state, const char *owner, int top)
{
    AUTO_FREE char *path = xformat(TEMPORARY "/%s", owner);
    for_each_in_store(top, &(struct visitor){delete_volume});
    return remove_tree(state->fd, path);
}

void temporary_store_end(struct temporary_store *temporary)
{
    if (temporary->lock >= 0)
        delete_temporary(temporary->store.state, temporary->store.owner, temporary->lock);
    close_fd(&temporary->lock);
}

int temporary_store_add(const struct temporary_store *temporary, struct error *err)
{
    if (make_directories(temporary->lock, UNNAMED, 0700, err) < 0)
        return fail_to_write(temporary->store.state, err);
    int dir = open_directory(temporary->lock, UNNAMED);
    return dir < 0 ? fail_to_write(temporary->store.state, err) : dir;
}

int temporary_store_commit(const struct temporary_store *temporary, const struct volume_store *store,
                           enum volume_kind kind, const char *id, struct error *err)
{
    AUTO_CLOSE int parent = volume_store_open_kind(store, kind, err);
    if (parent < 0)
        return -1;
    if (renameat(temporary->lock, UNNAMED, parent, id) < 0 || fsync(parent) < 0)
        return fail_to_write(store->state, err);
    return 0;
}

/* The record goes first, which needs no space. Without it the rest is only litter, which the sweep also removes. */
int volume_store_delete(const struct volume_store *store, enum volume_kind kind, const char *id, struct error *err)
{
    AUTO_CLOSE int dir = volume_store_find(store, kind, id);
    if (dir < 0 && errno == ENOENT)
        return 0;
    AUTO_CLOSE int parent = dir < 0 ? -1 : open_directory(dir, "..");
    if (parent < 0 || remove_tree(dir, VOLUME_RECORD) < 0 || fsync(dir) < 0)
        return fail_to_write(store->state, err);
    volume_delete(dir);
    return remove_tree(parent, id) < 0 ? fail_to_write(store->state, err) : 0;
}

int volume_write_record(int dir, const struct buffer *text, const struct digest *image, struct error *err)
{
    char id[RANDOM_ID_LENGTH + 1];
    random_id(id);
    AUTO_CLOSE int file = openat(dir, id, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool is_written =
        file >= 0 && write_all(file, text->data, text->length) == 0 && fsync(file) == 0 &&
        renameat(dir, id, dir, VOLUME_RECORD) == 0 &&
        (!image->hex[0] || (symlinkat(image->hex, dir, id) == 0 && renameat(dir, id, dir, IMAGE_LINK) == 0));
    if (is_written && !image->hex[0])
        unlinkat(dir, IMAGE_LINK, 0);
    if (is_written && fsync(dir) == 0)
        return 0;
    int outcome = errno == ENOSPC ? space_fail(1, err) : fail_errno(err, "cannot write the session's record");
    unlinkat(dir, id, 0);
    return outcome;
}

struct image_search {
    const struct digest *image;
    bool is_found;
};

static void look_for_image(int dir, void *context)
{
    struct image_search *search = context;
    struct digest used = {0};
    search->is_found |=
        readlinkat(dir, IMAGE_LINK, used.hex, DIGEST_HEX_LENGTH) > 0 && strcmp(used.hex, search->image->hex) == 0;
}

bool volumes_use_image(const char *state_path, const struct digest *image)
{
    struct image_search search = {.image = image};
    AUTO_CLOSE int state = open(state_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for_each_volume(state, (struct visitor){look_for_image, &search});
    return search.is_found;
}

static int sweep_half_deleted(const struct state *state, enum volume_kind kind, size_t *cleared, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct volume_store store = {.state = state};
    struct names ids = {0};
    list_directory(&arena, state->fd, arena_format(&arena, VOLUMES_DIRECTORY "/%s", kind_directories[kind]), &ids);
    for (size_t i = 0; i < ids.count; i++) {
        AUTO_CLOSE int dir = volume_store_find(&store, kind, ids.items[i]);
        if (dir < 0 || faccessat(dir, VOLUME_RECORD, F_OK, 0) == 0 || errno != ENOENT)
            continue;
        if (volume_store_delete(&store, kind, ids.items[i], err) < 0)
            return -1;
        ++*cleared;
    }
    return 0;
}

int volumes_sweep(const struct state *state, size_t *cleared, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names owners = {0};
    AUTO_CLOSE int parent = open_directory(state->fd, TEMPORARY);
    if (parent >= 0)
        list_directory(&arena, parent, ".", &owners);
    for (size_t i = 0; i < owners.count; i++) {
        AUTO_CLOSE int top = open_directory(parent, owners.items[i]);
        if (top < 0 || flock(top, LOCK_EX | LOCK_NB) < 0)
            continue;
        if (delete_temporary(state, owners.items[i], top) < 0)
            return fail_errno(err, "cannot remove %.300s/" TEMPORARY "/%.100s", state->path, owners.items[i]);
        ++*cleared;
    }
    if (sweep_half_deleted(state, VOLUME_OF_SESSION, cleared, err) < 0)
        return -1;
    return sweep_half_deleted(state, VOLUME_OF_SNAPSHOT, cleared, err);
}

static void recover_volume(int dir, void *unused)
{
    (void)unused;
    volume_recover(dir);
}

void volumes_recover(const struct state *state)
{
    for_each_volume(state->fd, (struct visitor){recover_volume});
}
