#include "server/keys/key_record.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"

#define MAGIC "RTKEY\r\n"
/* An unreadable record cannot say when it expires, so it stays for a week after its last change. */
#define UNREADABLE_KEEP_MS (INT64_C(7) * 24 * 3600 * 1000)

enum { LOCK_ATTEMPTS = 8 };

_Static_assert(sizeof(struct key_record) == 328, "a change to the record needs a new KEY_RECORD_VERSION");

struct digest key_name(const char *caller, const char *key)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    digest_add_text(&hash, caller);
    digest_add_text(&hash, key);
    return digest_finish(&hash);
}

const char *key_result_file(char *out, const struct digest *name)
{
    memcpy(mempcpy(out, name->hex, DIGEST_HEX_LENGTH), ".result", sizeof(".result"));
    return out;
}

static bool is_well_formed(const struct key_record *record)
{
    return memcmp(record->magic, MAGIC, sizeof(record->magic)) == 0 &&
           record->version >= KEY_RECORD_VERSION_WITH_TEXT && record->version <= KEY_RECORD_VERSION &&
           record->state < KEY_UNREADABLE && !record->caller[CALLER_NAME_MAX] && !record->run_id[RANDOM_ID_LENGTH] &&
           !record->name.hex[DIGEST_HEX_LENGTH] && !record->request.hex[DIGEST_HEX_LENGTH];
}

void key_record_read(int fd, struct key_record *record)
{
    struct stat status;
    *record = (struct key_record){0};
    ssize_t got = pread(fd, record, sizeof(*record), 0);
    if (got == 0 || (got == (ssize_t)sizeof(*record) && is_well_formed(record)))
        return;
    int64_t changed_ms = fstat(fd, &status) == 0 ? status.st_mtime * INT64_C(1000) : clock_epoch_ms();
    *record = (struct key_record){.state = KEY_UNREADABLE, .expires_ms = changed_ms + UNREADABLE_KEEP_MS};
}

int key_record_write(int fd, const struct key_record *record)
{
    struct key_record stored = *record;
    memcpy(stored.magic, MAGIC, sizeof(stored.magic));
    stored.version = KEY_RECORD_VERSION;
    errno = ENOSPC; /* for a short write */
    return pwrite(fd, &stored, sizeof(stored), 0) == (ssize_t)sizeof(stored) ? 0 : -1;
}

void key_record_refresh(int dir, int fd, const struct digest *name, struct key_record *record)
{
    key_record_read(fd, record);
    if (record->state == KEY_STARTED) {
        /* Nobody knows when it was cut off, so its time counts from now. */
        record->state = KEY_INTERRUPTED;
        record->expires_ms = clock_epoch_ms() + record->keep_ms;
        key_record_write(fd, record);
    }
    record->name = *name;
    if (record->state != KEY_FINISHED && record->state != KEY_UNREADABLE)
        unlinkat(dir, KEY_RESULT_FILE(name), 0);
}

static void expire_if_due(int dir, struct key_record *record)
{
    if (record->expires_ms > clock_epoch_ms())
        return;
    unlinkat(dir, KEY_RESULT_FILE(&record->name), 0);
    *record = (struct key_record){.state = KEY_UNUSED, .name = record->name};
}

int key_record_lock(int dir, const struct digest *name, struct key_record *record)
{
    /* The lock's last holder may have removed the file between the open and the lock. */
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        AUTO_CLOSE int fd = openat(dir, name->hex, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
        if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
            return -1;
        if (is_same_file(fd, dir, name->hex)) {
            key_record_refresh(dir, fd, name, record);
            expire_if_due(dir, record);
            return take_fd(&fd);
        }
    }
    errno = EWOULDBLOCK;
    return -1;
}

void key_record_unlock(int dir, int *fd, const struct key_record *record)
{
    if (record->state == KEY_UNUSED)
        unlinkat(dir, record->name.hex, 0);
    /* Closing is not enough while a worker has a copy. */
    flock(*fd, LOCK_UN);
    close_fd(fd);
}

bool key_record_is_locked(int dir, const struct digest *name, struct key_record *record)
{
    AUTO_CLOSE int fd = openat(dir, name->hex, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_SH | LOCK_NB) == 0)
        return false;
    key_record_read(fd, record);
    record->name = *name;
    return true;
}

void key_record_explain(const struct key_record *record, struct error *err)
{
    if (record->state == KEY_INTERRUPTED)
        error_set(err, ERROR_INTERRUPTED,
                  "key: run %s was cut off when the server or its worker died, so the job may have done none, some or "
                  "all of its work. It is not run again; check what it did, then use a new key",
                  record->run_id);
    else if (record->state == KEY_UNREADABLE)
        error_set(err, ERROR_SYSTEM,
                  "key: its record, %s, is damaged or from a later version of runtier, so the job may have run. It is "
                  "not run again; check the audit log, then use a new key",
                  record->name.hex);
    else
        error_set(err, ERROR_RESULT_LOST,
                  "key: run %s ended, but its result %s. It is not run again; the audit log has its verdict",
                  record->run_id,
                  record->state == KEY_RESULT_LOST ? "did not fit in your share of the server's disk"
                                                   : "is no longer whole on the server's disk");
}
