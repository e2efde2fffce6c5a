#include "bundles/volumes/space.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "bundles/volumes/blank.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/spool.h"

enum { MIB = 1 << 20, LEFT_BY_NEW_FILES_MAX = 1024 * MIB, COPY_PIECE_BYTES = 8 * MIB, LOCK_SECONDS = 30 };

static uint64_t bytes_to_leave(const struct statvfs *disk, enum claimant claimant)
{
    if (claimant == FOR_EXISTING_SESSION)
        return disk_reserve(disk);
    if (claimant == FOR_REACHING_FILES)
        return disk_reserve(disk) / 4;
    return MIN(LEFT_BY_NEW_FILES_MAX, disk->f_blocks * disk->f_frsize / 5);
}

int space_fail(int64_t shortfall, struct error *err)
{
    return fail(err, ERROR_NO_SPACE,
                "the server's disk has %" PRId64
                " MiB too little room; delete sessions or snapshots, ask for a smaller "
                "`disk`, or make room for the state directory",
                howmany(shortfall, MIB));
}

int space_allocate(int file, const struct ranges *ranges, struct error *err)
{
    for (const struct range *range = ranges->items; range < ranges->items + ranges->count; range++) {
        if (fallocate(file, 0, range->start, range->end - range->start) == 0)
            continue;
        if (errno == ENOSPC || errno == EDQUOT)
            return space_fail(range->end - range->start, err);
        return fail(err, ERROR_UNSUPPORTED,
                    NO_VOLUMES "the state directory's file system cannot set space aside: %s; " NO_VOLUMES_ADVICE,
                    strerror(errno));
    }
    return 0;
}

int64_t space_claim(int lock, int file, const struct ranges *ranges, uint64_t missing, enum claimant claimant,
                    struct error *err)
{
    struct statvfs disk;
    int64_t outcome = 0;
    if (lock_until(lock, LOCK_EX, clock_now() + LOCK_SECONDS * SECOND) < 0)
        return fail(err, ERROR_SYSTEM, "cannot lock the directory of volumes: %s", lock_failure());
    if (fstatvfs(file, &disk) == 0 && disk.f_blocks)
        outcome = MAX((int64_t)(missing + bytes_to_leave(&disk, claimant) - disk.f_bavail * disk.f_frsize), 0);
    if (outcome == 0)
        outcome = space_allocate(file, ranges, err);
    flock(lock, LOCK_UN);
    return outcome;
}

void space_free(int file, const struct ranges *ranges)
{
    for (const struct range *range = ranges->items; range < ranges->items + ranges->count; range++)
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, range->start, range->end - range->start);
}

struct ranges ranges_invert(struct arena *arena, const struct ranges *ranges, off_t size)
{
    struct ranges gaps = {0};
    for (size_t i = 0; i <= ranges->count; i++) {
        struct range gap = {i ? ranges->items[i - 1].end : 0, i < ranges->count ? ranges->items[i].start : size};
        if (gap.start < gap.end)
            *ARENA_PUSH(arena, gaps.items, gaps.count) = gap;
    }
    return gaps;
}

uint64_t ranges_bytes(const struct ranges *ranges)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < ranges->count; i++)
        bytes += (uint64_t)(ranges->items[i].end - ranges->items[i].start);
    return bytes;
}

static int list_written(struct arena *arena, int file, struct ranges *written)
{
    *written = (struct ranges){0};
    for (struct range next = {0}; (next.start = lseek(file, next.end, SEEK_DATA)) >= 0;) {
        if ((next.end = lseek(file, next.start, SEEK_HOLE)) < 0)
            return -1;
        *ARENA_PUSH(arena, written->items, written->count) = next;
    }
    return errno == ENXIO ? 0 : -1;
}

int image_create(int dir, const char *name)
{
    int image = openat(dir, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600), flags;
    /* Btrfs would otherwise need new space for every write, whatever has been allocated. */
    if (image >= 0 && ioctl(image, FS_IOC_GETFLAGS, &flags) == 0)
        ioctl(image, FS_IOC_SETFLAGS, &(int){flags | FS_NOCOW_FL});
    return image;
}

/* Each piece starts for the disk at once, so that little is left for the caller's sync. */
static int copy_range(int from, int to, struct range range)
{
    for (off_t target = range.start; range.start < range.end;) {
        ssize_t copied =
            copy_file_range(from, &range.start, to, &target, (size_t)MIN(range.end - range.start, COPY_PIECE_BYTES), 0);
        if (copied <= 0)
            return -1;
        sync_file_range(to, target - copied, copied, SYNC_FILE_RANGE_WRITE);
    }
    return 0;
}

int image_copy(int lock, int from, int to, enum claimant claimant, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct ranges written = {0};
    struct stat source;
    if (ioctl(to, FICLONE, from) < 0 &&
        (fstat(from, &source) < 0 || ftruncate(to, source.st_size) < 0 || list_written(&arena, from, &written) < 0))
        return fail_errno(err, "cannot copy the volume");
    int64_t shortfall = space_claim(lock, to, &written, ranges_bytes(&written), claimant, err);
    if (shortfall)
        return shortfall < 0 ? -1 : space_fail(shortfall, err);
    int outcome = 0;
    for (size_t i = 0; outcome == 0 && i < written.count; i++)
        if (copy_range(from, to, written.items[i]) < 0)
            outcome = fail_errno(err, "cannot copy the volume");
    /* A page that was only read ahead would pass for a written one the next time. */
    posix_fadvise(from, 0, 0, POSIX_FADV_DONTNEED);
    return outcome;
}

void image_compact(int image)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct ranges written;
    struct stat status;
    if (fstat(image, &status) < 0 || list_written(&arena, image, &written) < 0 ||
        (uint64_t)status.st_blocks * S_BLKSIZE < ranges_bytes(&written) + MIB)
        return;
    struct ranges unwritten = ranges_invert(&arena, &written, status.st_size);
    space_free(image, &unwritten);
}
