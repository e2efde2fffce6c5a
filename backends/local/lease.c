#include "backends/local/lease.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/local/cgroup.h"
#include "runtime/audit/events.h"
#include "runtime/base/files.h"

static bool lock_if_still_there(int fd)
{
    struct stat status;
    return flock(fd, LOCK_EX | LOCK_NB) == 0 && fstat(fd, &status) == 0 && status.st_nlink > 0;
}

int lease_take(struct lease *lease, const struct state *state, struct error *err)
{
    *lease = LEASE_CLOSED;
    lease->state_path = state->path;
    if ((lease->runs = state_directory(state, "runs", err)) < 0 ||
        (lease->id_block = host_ids_take(state, &lease->first_host_id, err)) < 0)
        return -1;
    /* A sweep can take a new file for an abandoned one before it is locked. */
    for (int attempt = 0; attempt < 100; attempt++) {
        random_id(lease->id);
        lease->file = openat(lease->runs, lease->id, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (lease->file < 0)
            break;
        if (lock_if_still_there(lease->file))
            return 0;
        close_fd(&lease->file);
    }
    return fail_errno(err, "cannot record the sandbox in %.300s/runs", state->path);
}

int lease_note_run(struct lease *lease, const char *run_id, bool is_open, struct error *err)
{
    /* An id is blanked rather than cut off, which would make ext4 flush the file. */
    static const char none[RANDOM_ID_LENGTH] = {0};
    const char *before = is_open ? none : run_id, *after = is_open ? run_id : none;
    struct buffer *runs = &lease->open_runs;
    size_t at = 0;
    while (at < runs->length && memcmp(runs->data + at, before, RANDOM_ID_LENGTH) != 0)
        at += RANDOM_ID_LENGTH;
    if (at == runs->length && !is_open)
        return 0;
    if (at == runs->length)
        buffer_append(runs, none, RANDOM_ID_LENGTH);
    memcpy(runs->data + at, after, RANDOM_ID_LENGTH);
    if (pwrite(lease->file, after, RANDOM_ID_LENGTH, (off_t)at) != RANDOM_ID_LENGTH)
        return fail_errno(err, "cannot record the run in %.300s/runs", lease->state_path);
    return 0;
}

int lease_clear(const struct lease *lease, const struct mount_table *mounts, const struct audit_log *audit,
                struct error *err)
{
    if (cgroup_remove(mounts, lease->id, err) < 0)
        return -1;
    char run_id[RANDOM_ID_LENGTH + 1] = "";
    for (off_t at = 0; pread(lease->file, run_id, RANDOM_ID_LENGTH, at) == RANDOM_ID_LENGTH; at += RANDOM_ID_LENGTH)
        if (is_hex(run_id, RANDOM_ID_LENGTH) && audit_interruption(audit, run_id, err) < 0 &&
            err->code != ERROR_AUDIT_NOT_FORWARDED)
            return -1;
    if (unlinkat(lease->runs, lease->id, 0) < 0 && errno != ENOENT)
        return fail_errno(err, "cannot remove %.300s/runs/%s", audit->state->path, lease->id);
    return 0;
}

void lease_close(struct lease *lease)
{
    close_fd(&lease->runs);
    close_fd(&lease->file);
    close_fd(&lease->id_block);
    buffer_free(&lease->open_runs);
}

int leases_sweep(const struct mount_table *mounts, const struct audit_log *audit, size_t *cleared, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_CLOSE int runs = state_directory(audit->state, "runs", err);
    struct names ids;
    if (runs < 0)
        return -1;
    if (list_directory(&arena, runs, ".", &ids) < 0)
        return fail_errno(err, "cannot list %.300s/runs", audit->state->path);

    int outcome = 0;
    for (size_t i = 0; i < ids.count; i++) {
        if (strlen(ids.items[i]) != RANDOM_ID_LENGTH || !is_hex(ids.items[i], RANDOM_ID_LENGTH))
            continue;
        AUTO_CLOSE int file = openat(runs, ids.items[i], O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        if (file < 0 || !lock_if_still_there(file))
            continue;
        struct lease abandoned = {.runs = runs, .file = file};
        memcpy(abandoned.id, ids.items[i], RANDOM_ID_LENGTH);
        if (lease_clear(&abandoned, mounts, audit, err) < 0)
            outcome = -1;
        else
            ++*cleared;
    }
    return outcome;
}
