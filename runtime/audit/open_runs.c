#include "runtime/audit/open_runs.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/audit/events.h"
#include "runtime/base/files.h"

static bool lock_if_still_there(int fd)
{
    struct stat status;
    return flock(fd, LOCK_EX | LOCK_NB) == 0 && fstat(fd, &status) == 0 && status.st_nlink > 0;
}

int open_runs_create(struct open_runs *runs, const struct state *state, const char *folder, struct error *err)
{
    *runs = (struct open_runs){.file = -1, .state_path = state->path, .folder = folder};
    if ((runs->dir = state_directory(state, folder, err)) < 0)
        return -1;
    /* A sweep can take a new file for an abandoned one before it is locked. */
    for (int attempt = 0; attempt < 100; attempt++) {
        random_id(runs->id);
        runs->file = openat(runs->dir, runs->id, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (runs->file < 0)
            break;
        if (lock_if_still_there(runs->file))
            return 0;
        close_fd(&runs->file);
    }
    return fail_errno(err, "cannot record the sandbox in %.300s/%s", state->path, folder);
}

int open_runs_note(struct open_runs *runs, const char *run_id, bool is_open, struct error *err)
{
    /* An id is blanked rather than cut off, which would make ext4 flush the file. */
    static const char none[RANDOM_ID_LENGTH] = {0};
    const char *before = is_open ? none : run_id, *after = is_open ? run_id : none;
    struct buffer *ids = &runs->ids;
    size_t at = 0;
    if (runs->file < 0)
        return 0;
    while (at < ids->length && memcmp(ids->data + at, before, RANDOM_ID_LENGTH) != 0)
        at += RANDOM_ID_LENGTH;
    if (at == ids->length && !is_open)
        return 0;
    if (at == ids->length)
        buffer_append(ids, none, RANDOM_ID_LENGTH);
    memcpy(ids->data + at, after, RANDOM_ID_LENGTH);
    if (pwrite(runs->file, after, RANDOM_ID_LENGTH, (off_t)at) != RANDOM_ID_LENGTH)
        return fail_errno(err, "cannot record the run in %.300s/%s", runs->state_path, runs->folder);
    return 0;
}

int open_runs_clear(const struct open_runs *runs, const struct audit_log *audit, struct error *err)
{
    char run_id[RANDOM_ID_LENGTH + 1] = "";
    for (off_t at = 0; pread(runs->file, run_id, RANDOM_ID_LENGTH, at) == RANDOM_ID_LENGTH; at += RANDOM_ID_LENGTH)
        if (is_hex(run_id, RANDOM_ID_LENGTH) && audit_interruption(audit, run_id, err) < 0 &&
            err->code != ERROR_AUDIT_NOT_FORWARDED)
            return -1;
    if (unlinkat(runs->dir, runs->id, 0) < 0 && errno != ENOENT)
        return fail_errno(err, "cannot remove %.300s/%s/%s", audit->state->path, runs->folder, runs->id);
    return 0;
}

void open_runs_close(struct open_runs *runs)
{
    close_fd(&runs->dir);
    close_fd(&runs->file);
    buffer_free(&runs->ids);
}

int open_runs_sweep(const struct audit_log *audit, const char *folder, leftover_remover remove, const void *context,
                    size_t *cleared, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_CLOSE int dir = state_directory(audit->state, folder, err);
    struct names ids;
    if (dir < 0)
        return -1;
    if (list_directory(&arena, dir, ".", &ids) < 0)
        return fail_errno(err, "cannot list %.300s/%s", audit->state->path, folder);

    int outcome = 0;
    for (size_t i = 0; i < ids.count; i++) {
        if (strlen(ids.items[i]) != RANDOM_ID_LENGTH || !is_hex(ids.items[i], RANDOM_ID_LENGTH))
            continue;
        AUTO_CLOSE int file = openat(dir, ids.items[i], O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        if (file < 0 || !lock_if_still_there(file))
            continue;
        struct open_runs abandoned = {.dir = dir, .file = file, .folder = folder};
        memcpy(abandoned.id, ids.items[i], RANDOM_ID_LENGTH);
        if ((remove && remove(context, abandoned.id, err) < 0) || open_runs_clear(&abandoned, audit, err) < 0)
            outcome = -1;
        else
            ++*cleared;
    }
    return outcome;
}
