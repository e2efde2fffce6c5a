#include "bundles/volumes/blank.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/field.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"

#define MIB (UINT64_C(1) << 20)
#define UNFINISHED "unfinished"

enum { TOOL_SECONDS = 600, SIGNIFICANT_BITS = 5 };

static uint64_t journal_mib(uint64_t bytes)
{
    return MIN(MAX(bytes / MIB / 128, 4), 128);
}

/* A sixteenth is for inodes, and a thirty-second for ext4's bitmaps and its own reserve. */
uint64_t image_bytes_for(uint64_t disk)
{
    uint64_t mib = (disk + disk / 15 + disk / 32) / MIB + journal_mib(disk) * 9 / 8 + 8, step = 1;
    /* Sizes are rounded up, so that the cache has a bounded number of them. */
    while (mib / step >> SIGNIFICANT_BITS)
        step *= 2;
    return roundup(mib, step) * MIB;
}

static const char *find_tool(struct arena *arena, const char *name, struct error *err)
{
    const char *program = find_program(arena, name);
    if (!program)
        error_set(err, ERROR_UNSUPPORTED, NO_VOLUMES "%s is missing; install e2fsprogs, or " NO_VOLUMES_ADVICE, name);
    return program;
}

int blank_check_host(struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    return find_tool(&arena, "mke2fs", err) ? 0 : -1;
}

/* The image is the tool's last argument. It is named through this process's descriptor, which a rename cannot move. */
static int run_tool(const char *const *command, int image, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer output = {0};
    struct names words = {0};
    const char *program = find_tool(&arena, command[0], err);
    if (!program)
        return -1;
    names_add(&arena, &words, program);
    while (*++command)
        names_add(&arena, &words, *command);
    names_add(&arena, &words, arena_format(&arena, "/proc/%d/fd/%d", getpid(), image));
    names_add(&arena, &words, NULL);
    if (run_for_output(words.items, clock_now() + TOOL_SECONDS * SECOND, &output, err) < 0)
        return fail_as(err, ERROR_SYSTEM, "cannot prepare the session's volume (%.500s)", buffer_text(&output));
    return 0;
}

/* There is an inode for each block, so that small files meet the `disk` limit and no other. */
static int format(int image, uint64_t bytes, struct error *err)
{
    AUTO_FREE char *journal = xformat("size=%" PRIu64, journal_mib(bytes));
    if (ftruncate(image, (off_t)bytes) < 0)
        return fail_errno(err, "cannot make a volume of %" PRIu64 " MiB", bytes / MIB);
    return run_tool(KEYS("mke2fs", "-q", "-F", "-t", "ext4", "-b", "4096", "-i", "4096", "-I", "256", "-m", "0", "-J",
                         journal, "-O", "^resize_inode", "-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1"),
                    image, err);
}

int blank_open(const struct state *state, uint64_t disk, struct error *err)
{
    uint64_t bytes = image_bytes_for(disk);
    AUTO_FREE char *name = xformat("%" PRIu64, bytes);
    AUTO_CLOSE int cache = state_directory(state, "cache/volumes", err);
    if (cache < 0)
        return -1;
    AUTO_CLOSE int image = openat(cache, name, O_RDONLY | O_CLOEXEC);
    if (image < 0 && lock_until(cache, LOCK_EX, clock_now() + TOOL_SECONDS * SECOND) < 0)
        return fail(err, ERROR_SYSTEM, "cannot lock the cache: %s", lock_failure());
    if (image >= 0 || (image = openat(cache, name, O_RDONLY | O_CLOEXEC)) >= 0)
        return take_fd(&image);

    /* A tool that has outlived a killed server may still be writing to the old file. */
    unlinkat(cache, UNFINISHED, 0);
    if ((image = openat(cache, UNFINISHED, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
        return fail_errno(err, "cannot write to %.300s/cache/volumes", state->path);
    int outcome = format(image, bytes, err);
    if (outcome == 0 && (fsync(image) < 0 || renameat(cache, UNFINISHED, cache, name) < 0))
        outcome = fail_errno(err, "cannot write to %.300s/cache/volumes", state->path);
    unlinkat(cache, UNFINISHED, 0);
    return outcome < 0 ? -1 : take_fd(&image);
}

int image_enlarge(int image, uint64_t disk, struct error *err)
{
    if (run_tool(KEYS("e2fsck", "-p", "-E", "journal_only"), image, err) < 0)
        return -1;
    if (ftruncate(image, (off_t)image_bytes_for(disk)) < 0)
        return fail_errno(err, "cannot enlarge the session's volume");
    return run_tool(KEYS("resize2fs", "-f"), image, err);
}
