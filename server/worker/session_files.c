#include "server/worker/session_files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/files.h"

static int make_directory(struct session_files *files, const struct state *state, struct error *err)
{
    if (volumes_check_host(err) < 0 || temporary_store_begin(&files->temporary, state, err) < 0)
        return -1;
    return files->dir = temporary_store_add(&files->temporary, err);
}

int session_files_open_blank(struct session_files *files, const struct state *state, uint64_t disk, struct error *err)
{
    if (make_directory(files, state, err) < 0 || volume_create(state, files->dir, disk, err) < 0)
        return -1;
    return volume_open(&files->volume, state, files->dir, disk, err);
}

int session_files_open(struct session_files *files, const struct opening *opening, const struct volume_store *store,
                       struct error *err)
{
    uint64_t disk = opening->head.plan.sandbox.limits.value[LIMIT_DISK];
    if (!opening->source.id)
        return session_files_open_blank(files, store->state, disk, err);
    AUTO_CLOSE int source = volume_store_find(store, opening->source_kind, opening->source.id);
    if (source < 0)
        return fail(err, ERROR_NOT_FOUND, "the files of %s have just been deleted", opening->source.id);
    if (opening->resumes) {
        files->dir = take_fd(&source);
        files->is_stored = true;
    } else if (make_directory(files, store->state, err) < 0 || volume_copy(store->state, source, files->dir, err) < 0) {
        return -1;
    }
    if (volume_open(&files->volume, store->state, files->dir, disk, err) < 0)
        return -1;
    if (!opening->resumes && !volume_is_within_limit(&files->volume))
        return fail(err, ERROR_LIMIT_DENIED, "limits.disk: the files take %s, which is more than %s; ask for more",
                    LIMIT_TEXT(LIMIT_DISK, volume_used_bytes(&files->volume)), LIMIT_TEXT(LIMIT_DISK, disk));
    return 0;
}

int session_files_store(struct session_files *files, const struct session_record *record,
                        const struct volume_store *store, struct error *err)
{
    if (files->is_stored)
        return session_record_write(record, files->dir, err);
    if (fsync(files->volume.image) < 0)
        return fail_errno(err, "cannot write the session's volume");
    if (session_record_write(record, files->dir, err) < 0 ||
        temporary_store_commit(&files->temporary, store, VOLUME_OF_SESSION, record->id, err) < 0)
        return -1;
    files->is_stored = true;
    temporary_store_end(&files->temporary);
    return 0;
}

bool session_files_are_deleted(const struct session_files *files)
{
    return faccessat(files->dir, VOLUME_RECORD, F_OK, 0) < 0 && errno == ENOENT;
}

void session_files_close(struct session_files *files)
{
    volume_close(&files->volume, files->is_stored && !session_files_are_deleted(files));
    close_fd(&files->dir);
    temporary_store_end(&files->temporary);
    *files = SESSION_FILES_CLOSED;
}
