/* The probe of a session's files on disk. It runs in two sandboxes, one after the other, on the same volume. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/probe/probe.h"
#include "runtime/base/files.h"
#include "runtime/base/text.h"
#include "runtime/wire/layout.h"

enum {
    CHUNK_BYTES = 16 << 10,
    /* A volume has so much more than its limit, for the directories that it starts with. A job may get what is left. */
    ALLOWANCE_BYTES = 128 << 10,
};

static struct names paths_on_volume(const char *name)
{
    struct names paths = {0};
    for (size_t i = 0; writable_directories[i]; i++) {
        const char *directory = arena_format(&arena, "%s/", writable_directories[i]);
        if (!starts_with(directory, "/tmp/") && !starts_with(directory, "/dev/shm/"))
            names_add(&arena, &paths, arena_format(&arena, "%s%s-%zu", directory, name, i));
    }
    return paths;
}

/* The limit is for all the directories together, so each file stays until the last has been filled. */
static size_t fill(size_t limit)
{
    static char chunk[CHUNK_BYTES];
    struct names paths = paths_on_volume("filler");
    struct stat probe;
    size_t total = stat(SANDBOX_WORKSPACE "/probe", &probe) == 0 ? (size_t)probe.st_size : 0;
    for (size_t i = 0; i < paths.count; i++) {
        AUTO_CLOSE int fd = open(paths.items[i], O_WRONLY | O_CREAT | O_EXCL, 0600);
        while (fd >= 0 && total <= limit + ALLOWANCE_BYTES && write_all(fd, chunk, sizeof(chunk)) == 0)
            total += sizeof(chunk);
        if (total > limit + ALLOWANCE_BYTES)
            BROKEN("a session's files on disk reached %zu KiB, with a limit of %zu KiB", total >> 10, limit >> 10);
        if (errno != ENOSPC)
            UNTESTED("cannot write %s: %s", paths.items[i], strerror(errno));
    }
    for (size_t i = 0; i < paths.count; i++)
        unlink(paths.items[i]);
    return total;
}

/* The arguments are the limit in bytes, a text to keep, and "first" or "second". */
void probe_volume(char **arguments)
{
    size_t limit = strtoull(arguments[0], NULL, 10);
    const char *text = arguments[1];
    struct names paths = paths_on_volume("kept");
    for (size_t i = 0; i < paths.count; i++) {
        char found[64];
        struct error err;
        if (strcmp(arguments[2], "first") == 0) {
            if (create_file(AT_FDCWD, paths.items[i], 0600, text, strlen(text), &err) < 0)
                UNTESTED("%s", err.message);
        } else if (read_line_file(AT_FDCWD, paths.items[i], found, sizeof(found)) < 0 || strcmp(found, text) != 0) {
            BROKEN("%s did not outlast its session's sandbox", paths.items[i]);
        }
    }
    size_t total = fill(limit);
    HELD("a session's %zu directories on disk were together full at %zu KiB, and their files outlasted its sandbox",
         paths.count, total >> 10);
}
