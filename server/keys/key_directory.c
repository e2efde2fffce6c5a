#include "server/keys/key_directory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"

#define SHARED "keys"
#define PRIVATE "results"

/* Returns the parent, locked, so that no other server clears a new directory before that has a lock of its own. */
static int open_and_clear_private(const struct state *state, size_t *removed, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_CLOSE int parent = state_directory(state, PRIVATE, err);
    struct names servers;
    if (parent < 0)
        return -1;
    if (lock_until(parent, LOCK_EX, clock_now() + 60 * SECOND) < 0 || list_directory(&arena, parent, ".", &servers) < 0)
        return fail(err, ERROR_SYSTEM, "cannot list %.300s/" PRIVATE ": %s", state->path, lock_failure());
    for (size_t i = 0; i < servers.count; i++) {
        AUTO_CLOSE int server = openat(parent, servers.items[i], O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        *removed += flock(server, LOCK_EX | LOCK_NB) == 0 && remove_tree(parent, servers.items[i]) == 0;
    }
    return take_fd(&parent);
}

static int clear_private(const struct state *state, size_t *removed, struct error *err)
{
    if (faccessat(state->fd, PRIVATE, F_OK, 0) < 0)
        return 0;
    AUTO_CLOSE int parent = open_and_clear_private(state, removed, err);
    return parent < 0 ? -1 : 0;
}

static int make_private(struct key_directory *directory, const struct state *state, struct error *err)
{
    if ((directory->parent = open_and_clear_private(state, &(size_t){0}, err)) < 0)
        return -1;
    random_id(directory->name);
    if (mkdirat(directory->parent, directory->name, 0700) < 0 ||
        (directory->fd = openat(directory->parent, directory->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        flock(directory->fd, LOCK_EX) < 0 || flock(directory->parent, LOCK_UN) < 0)
        return fail_errno(err, "cannot make a directory in %.300s/" PRIVATE, state->path);
    return 0;
}

int key_directory_open(struct key_directory *directory, const struct state *state, bool is_private, struct error *err)
{
    *directory = (struct key_directory){.fd = -1, .parent = -1};
    if (is_private)
        return make_private(directory, state, err);
    bool is_new = faccessat(state->fd, SHARED, F_OK, 0) < 0;
    if (clear_private(state, &(size_t){0}, err) < 0 || (directory->fd = state_directory(state, SHARED, err)) < 0)
        return -1;
    if (is_new && fsync(state->fd) < 0)
        return fail_errno(err, "cannot write %.300s/" SHARED " to the disk", state->path);
    return 0;
}

void key_directory_close(struct key_directory *directory)
{
    if (directory->parent >= 0 && directory->fd >= 0)
        remove_tree(directory->parent, directory->name);
    close_fd(&directory->fd);
    close_fd(&directory->parent);
}

int key_directory_sweep(int dir, key_visitor *visit, void *context, size_t *removed, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names files;
    struct digest name = {0};
    if (list_directory(&arena, dir, ".", &files) < 0)
        return fail_errno(err, "cannot list the keys in the state directory");
    for (size_t i = 0; i < files.count; i++) {
        /* A result is listed just after its record, and is then skipped. If a power cut left a result without a record,
         * the key is unused, and unlocking it removes the result. */
        const char *file = files.items[i];
        if (strcspn(file, ".") != DIGEST_HEX_LENGTH || !is_hex(file, DIGEST_HEX_LENGTH) ||
            memcmp(file, name.hex, DIGEST_HEX_LENGTH) == 0)
            continue;
        memcpy(name.hex, file, DIGEST_HEX_LENGTH);
        struct key_record record;
        int fd = key_record_lock(dir, &name, &record);
        if (fd < 0) {
            if (visit && key_record_is_locked(dir, &name, &record))
                visit(context, &record, true);
            continue;
        }
        key_record_unlock(dir, &fd, &record);
        if (record.state == KEY_UNUSED)
            ++*removed;
        else if (visit)
            visit(context, &record, false);
    }
    return 0;
}

int keys_collect_garbage(const struct state *state, size_t *removed, struct error *err)
{
    if (clear_private(state, removed, err) < 0)
        return -1;
    if (faccessat(state->fd, SHARED, F_OK, 0) < 0)
        return 0;
    AUTO_CLOSE int dir = state_directory(state, SHARED, err);
    return dir < 0 ? -1 : key_directory_sweep(dir, NULL, NULL, removed, err);
}
