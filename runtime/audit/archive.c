#include "runtime/audit/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/files.h"

#define NEXT_LOG_NAME AUDIT_LOG_NAME ".new"

int archive_list(struct arena *arena, const struct state *state, struct names *files)
{
    struct names all;
    *files = (struct names){0};
    if (list_directory(arena, state->fd, ".", &all) < 0)
        return -1;
    for (size_t i = 0; i < all.count; i++)
        if (fnmatch("audit-[0-9]*[0-9].jsonl", all.items[i], 0) == 0)
            names_add(arena, files, all.items[i]);
    return 0;
}

static uint64_t first_sequence(int fd)
{
    char start[64] = "";
    const char *number = pread(fd, start, sizeof(start) - 1, 0) > 0 ? strstr(start, "\"seq\":") : NULL;
    return number ? strtoull(number + strlen("\"seq\":"), NULL, 10) : 1;
}

int archive_rotate(const struct state *state, int fd, const struct buffer *first_line)
{
    AUTO_FREE char *name = xformat("audit-%020" PRIu64 ".jsonl", first_sequence(fd));
    AUTO_CLOSE int next = openat(state->fd, NEXT_LOG_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (next < 0 || write_all(next, first_line->data, first_line->length) < 0 || fdatasync(next) < 0 ||
        fdatasync(fd) < 0)
        return -1;
    /* A crash may have left this same link behind. Any other file of that name must not be replaced. */
    if (linkat(state->fd, AUDIT_LOG_NAME, state->fd, name, 0) < 0 &&
        !(errno == EEXIST && is_same_file(fd, state->fd, name)))
        return -1;
    return renameat(state->fd, NEXT_LOG_NAME, state->fd, AUDIT_LOG_NAME) < 0 ? -1 : fsync(state->fd);
}
