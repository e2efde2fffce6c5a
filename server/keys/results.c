#include "server/keys/results.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"

enum { KEYS_PER_CALLER = 100000, RESERVED_FILES = 256, BYTES_BETWEEN_CHECKS = 1 << 20 };

static struct kept_usage *map_usage(int fd)
{
    void *usage = mmap(NULL, sizeof(struct kept_usage), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (usage == MAP_FAILED)
        return NULL;
    madvise(usage, sizeof(struct kept_usage), MADV_DONTFORK);
    return usage;
}

struct kept_usage *kept_usage_create(int *fd)
{
    AUTO_CLOSE int file = memfd_create("kept-usage", MFD_CLOEXEC);
    struct kept_usage *usage = file < 0 || ftruncate(file, sizeof(*usage)) < 0 ? NULL : map_usage(file);
    *fd = usage ? take_fd(&file) : -1;
    return usage;
}

static uint64_t bytes_held(const struct kept_usage *usage)
{
    /* The monitor adds to `bytes` before it takes from `writing`, so reading them in this order misses nothing. */
    uint64_t writing = usage->writing;
    return writing + usage->bytes + usage->keys * KEY_OVERHEAD_BYTES;
}

/*
 * A caller may hold half of the space that would be free without its results. So it always leaves as much to the other
 * callers as it takes. A file system that reports no size has no limit of its own.
 */
static uint64_t bytes_allowed(const struct statvfs *disk, uint64_t held)
{
    if (disk->f_blocks == 0)
        return KEPT_BYTES_PER_CALLER;
    uint64_t reserved = disk_reserve(disk);
    uint64_t space = held + disk->f_bavail * disk->f_frsize;
    return space < reserved ? 0 : MIN((space - reserved) / 2, KEPT_BYTES_PER_CALLER);
}

int kept_usage_check(const struct kept_usage *usage, int dir, struct error *err)
{
    struct statvfs disk;
    if (fstatvfs(dir, &disk) < 0)
        return fail_errno(err, "cannot tell how much space the server's state directory has");
    uint64_t held = bytes_held(usage), allowed = bytes_allowed(&disk, held);
    /* The last eighth is left for the runs under way. A caller must also leave as many inodes free as its keys use. */
    if (held >= allowed - allowed / 8 || (disk.f_files && disk.f_favail < 2 * usage->keys + RESERVED_FILES))
        return fail(err, ERROR_BUSY,
                    "key: your kept results take %llu MiB, and %s; try again once some have expired, or without a key",
                    (unsigned long long)(held >> 20),
                    held >= KEPT_BYTES_PER_CALLER / 8 * 7 ? "a caller may keep 4 GiB"
                                                          : "the server's disk has no more room for them");
    if (usage->keys > KEYS_PER_CALLER)
        return fail(err, ERROR_BUSY, "key: %d of your results are being kept; try again once some have expired",
                    KEYS_PER_CALLER);
    return 0;
}

static void drop(struct kept_result *kept)
{
    if (kept->file >= 0)
        unlinkat(kept->fds[KEPT_FD_DIRECTORY], KEY_RESULT_FILE(&kept->record.name), 0);
    close_fd(&kept->file);
    kept->usage->writing -= kept->record.result_bytes;
    kept->record.result_bytes = 0;
}

int kept_result_begin(struct kept_result *kept, const int fds[KEPT_FD_COUNT], struct error *err)
{
    int dir = fds[KEPT_FD_DIRECTORY], record = fds[KEPT_FD_RECORD];
    if (dir < 0)
        return 0;
    *kept = (struct kept_result){.usage = map_usage(fds[KEPT_FD_USAGE]), .fds = fds, .file = -1};
    if (!kept->usage)
        return fail_errno(err, "cannot count the caller's kept results");
    key_record_read(record, &kept->record);
    if (kept->record.state != KEY_UNUSED) {
        munmap(kept->usage, sizeof(*kept->usage));
        kept->usage = NULL;
        return fail(err, ERROR_INTERRUPTED, "key: a job may have started with it already, so no other is started");
    }
    /* Other results may have taken the room while this request waited. */
    int outcome = kept_usage_check(kept->usage, dir, err);
    if (outcome == 0) {
        kept->record.state = KEY_STARTED;
        kept->file = openat(dir, KEY_RESULT_FILE(&kept->record.name), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (kept->file < 0 || key_record_write(record, &kept->record) < 0 || fdatasync(record) < 0 || fsync(dir) < 0)
            outcome = fail_errno(err, "key: cannot record it in the server's state directory, so the job did not run");
    }
    if (outcome < 0)
        kept_result_commit(kept, 0, false);
    return outcome;
}

void kept_result_append(struct kept_result *kept, const void *bytes, size_t length)
{
    for (size_t done = 0; kept->usage && kept->file >= 0 && done < length;) {
        size_t part = MIN(length - done, (size_t)BYTES_BETWEEN_CHECKS);
        struct statvfs disk;
        /* The bytes are counted before the check, so that two workers cannot both take the same room. */
        kept->usage->unwritten += part;
        kept->usage->writing += part;
        kept->record.result_bytes += part;
        uint64_t held = bytes_held(kept->usage), unwritten = kept->usage->unwritten;
        if (fstatvfs(kept->file, &disk) < 0 || held > bytes_allowed(&disk, held - MIN(held, unwritten)) ||
            write_all(kept->file, (const char *)bytes + done, part) < 0)
            drop(kept);
        kept->usage->unwritten -= part;
        done += part;
    }
}

void kept_result_commit(struct kept_result *kept, unsigned status_label, bool ran)
{
    struct key_record *record = &kept->record;
    if (!kept->usage)
        return;
    if (!ran || (kept->file >= 0 && fdatasync(kept->file) < 0))
        drop(kept);
    record->state = KEY_UNUSED;
    if (ran) {
        record->state = kept->file >= 0 ? KEY_FINISHED : KEY_RESULT_LOST;
        record->status_label = status_label;
        record->expires_ms = clock_epoch_ms() + record->keep_ms;
    }
    /* If this fails, the record still says that the job started, which is the safe thing to believe. */
    if (key_record_write(kept->fds[KEPT_FD_RECORD], record) == 0)
        fdatasync(kept->fds[KEPT_FD_RECORD]);
    close_fd(&kept->file);
    munmap(kept->usage, sizeof(*kept->usage));
    kept->usage = NULL;
}

int kept_result_open(int dir, const struct key_record *record)
{
    struct stat status;
    if (record->state != KEY_FINISHED)
        return -1;
    AUTO_CLOSE int file = openat(dir, KEY_RESULT_FILE(&record->name), O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) < 0 || (uint64_t)status.st_size != record->result_bytes)
        return -1;
    return take_fd(&file);
}
