#include "runtime/serving/results.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"

#define RESULTS "results"

/* The lock on the parent keeps a new directory from being cleared before its own lock is taken. */
static int open_and_clear(const struct state *state, size_t *removed, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_CLOSE int parent = state_directory(state, RESULTS, err);
    struct names servers;
    if (parent < 0)
        return -1;
    if (lock_until(parent, LOCK_EX, clock_now() + 60 * SECOND) < 0 || list_directory(&arena, parent, ".", &servers) < 0)
        return fail(err, ERROR_SYSTEM, "cannot list %.300s/" RESULTS ": %s", state->path, lock_failure());
    for (size_t i = 0; i < servers.count; i++) {
        AUTO_CLOSE int server = openat(parent, servers.items[i], O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        *removed += flock(server, LOCK_EX | LOCK_NB) == 0 && remove_tree(parent, servers.items[i]) == 0;
    }
    return take_fd(&parent);
}

int results_directory_make(struct results_directory *directory, const struct state *state, struct error *err)
{
    *directory = (struct results_directory){open_and_clear(state, &(size_t){0}, err), -1};
    if (directory->parent < 0)
        return -1;
    random_id(directory->name);
    if (mkdirat(directory->parent, directory->name, 0700) < 0 ||
        (directory->fd = openat(directory->parent, directory->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        flock(directory->fd, LOCK_EX) < 0 || flock(directory->parent, LOCK_UN) < 0)
        return fail_errno(err, "cannot make a directory in %.300s/" RESULTS, state->path);
    return 0;
}

void results_directory_remove(struct results_directory *directory)
{
    if (directory->fd >= 0)
        remove_tree(directory->parent, directory->name);
    close_fd(&directory->fd);
    close_fd(&directory->parent);
}

int results_collect_garbage(const struct state *state, size_t *removed, struct error *err)
{
    if (faccessat(state->fd, RESULTS, F_OK, 0) < 0)
        return 0;
    AUTO_CLOSE int parent = open_and_clear(state, removed, err);
    return parent < 0 ? -1 : 0;
}

void results_write(int file, const struct buffer *text)
{
    if (write_all(file, text->data, text->length) < 0)
        TEMP_FAILURE_RETRY(ftruncate(file, 0));
}
