#include "cmd/runtier/verify/canaries.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/text.h"

#define PREFIX "runtier-verify-"

static const char *const places[CANARY_PLACES] = {"/tmp", "/var/tmp", "/run", "/dev/shm"};

int canaries_create(struct canaries *canaries, struct arena *arena, const char *token, struct error *err)
{
    for (size_t i = 0; i < CANARY_PLACES; i++) {
        const char *path = arena_format(arena, "%s/" PREFIX "%s", places[i], token);
        int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
        /* A directory that is missing or read-only is skipped, since the other canaries are enough. */
        if (fd < 0) {
            error_set_errno(err, "cannot make %s", path);
            continue;
        }
        flock(fd, LOCK_SH | LOCK_NB);
        write_all(fd, path, strlen(path));
        canaries->locks[canaries->paths.count] = fd;
        names_add(arena, &canaries->paths, path);
    }
    return canaries->paths.count ? 0 : -1;
}

void canaries_remove(struct canaries *canaries)
{
    for (size_t i = 0; i < canaries->paths.count; i++) {
        unlink(canaries->paths.items[i]);
        close_fd(&canaries->locks[i]);
    }
    canaries->paths.count = 0;
}

/* An empty file is left alone, because its maker may not have locked it yet. */
static void remove_if_abandoned(const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid() || status.st_size == 0)
        return;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        unlink(path);
}

void canaries_sweep(void)
{
    CLEANUP(arena_free) struct arena arena = {0};
    for (size_t place = 0; place < CANARY_PLACES; place++) {
        struct names entries = {0};
        list_directory(&arena, AT_FDCWD, places[place], &entries);
        for (size_t i = 0; i < entries.count; i++)
            if (starts_with(entries.items[i], PREFIX))
                remove_if_abandoned(arena_format(&arena, "%s/%s", places[place], entries.items[i]));
    }
}
