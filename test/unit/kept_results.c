/* Keys' records and results on disk. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "server/keys/results.h"
#include "test/unit/support.h"

SUITE(kept_results);

struct run {
    int fds[KEPT_FD_COUNT];
    struct digest name;
    struct kept_result kept;
};

static struct kept_usage *usage;
static int usage_fd, dir;

static void begin(struct run *run, const char *key)
{
    struct key_record record;
    if (!usage) {
        cr_assert((usage = kept_usage_create(&usage_fd)));
        dir = open(scratch_directory(), O_RDONLY | O_CLOEXEC);
    }
    *run = (struct run){.fds = {[KEPT_FD_DIRECTORY] = dir, [KEPT_FD_USAGE] = usage_fd}, .name = key_name("ci", key)};
    int fd = run->fds[KEPT_FD_RECORD] = key_record_lock(dir, &run->name, &record);
    record.keep_ms = 3600000;
    cr_assert(fd >= 0 && record.state == KEY_UNUSED && key_record_write(fd, &record) == 0);
    cr_assert(kept_result_begin(&run->kept, run->fds, &err) == 0, "%s", err.message);
}

/* Reopens the directory, to see what the next server would find. */
static struct key_record reopen(struct run *run)
{
    struct key_record record;
    close_fd(&run->fds[KEPT_FD_RECORD]);
    AUTO_CLOSE int fd = key_record_lock(dir, &run->name, &record);
    cr_assert(fd >= 0);
    return record;
}

Test(kept_results, pieces_are_read_back_as_one)
{
    struct run run;
    struct key_record record;
    char text[16] = "";
    begin(&run, "k");
    kept_result_append(&run.kept, "one ", 4);
    kept_result_append(&run.kept, "two", 3);
    cr_assert(key_record_lock(dir, &run.name, &record) < 0 && errno == EWOULDBLOCK);
    kept_result_commit(&run.kept, 200, true);
    record = reopen(&run);
    AUTO_CLOSE int file = kept_result_open(dir, &record);
    cr_assert(record.status_label == 200 && read(file, text, sizeof(text)) == 7 && strcmp(text, "one two") == 0);
}

Test(kept_results, half_a_result_is_never_given)
{
    struct run run;
    begin(&run, "k");
    kept_result_append(&run.kept, "one ", 4);
    struct key_record record = reopen(&run);
    cr_assert(record.state == KEY_INTERRUPTED && kept_result_open(dir, &record) < 0);
    cr_assert(faccessat(dir, KEY_RESULT_FILE(&run.name), F_OK, 0) < 0);
}

Test(kept_results, runs_that_began_together_cannot_pass_the_cap_together)
{
    static const char piece[1000];
    struct run first, second;
    begin(&first, "first");
    begin(&second, "second");
    struct statvfs disk;
    cr_assert(fstatvfs(dir, &disk) == 0);
    if (disk.f_bavail * disk.f_frsize < KEPT_BYTES_PER_CALLER + (1 << 30))
        cr_skip_test("with less than 5 GiB free, a caller's share of the disk is below the cap");
    usage->bytes = KEPT_BYTES_PER_CALLER - 2500;
    cr_assert(kept_usage_check(usage, dir, &err) < 0 && err.code == ERROR_BUSY && strstr(err.message, "4 GiB"));
    kept_result_append(&first.kept, piece, sizeof(piece));
    kept_result_append(&second.kept, piece, sizeof(piece));
    kept_result_append(&second.kept, piece, sizeof(piece));
    kept_result_append(&first.kept, piece, sizeof(piece));
    kept_result_append(&second.kept, piece, 1);
    kept_result_commit(&first.kept, 200, true);
    kept_result_commit(&second.kept, 200, true);
    cr_assert(usage->writing == 2000 && reopen(&first).result_bytes == 2000);
    cr_assert(reopen(&second).state == KEY_RESULT_LOST);
}

/* A later version has to open this, or say that it cannot. */
Test(kept_results, version_1_is_laid_out_as_it_always_was)
{
    struct digest name = key_name("ci", "k");
    struct key_record record;
    char stored[328] = "RTKEY\r\n\0\1\0\0\0\2";
    stored[31] = 1;
    stored[32] = 7;
    stored[40] = (char)200;
    memcpy(stored + 44, "ci", sizeof("ci"));
    memcpy(stored + 172, "abc", sizeof("abc"));
    memcpy(stored + 262, "def", sizeof("def"));
    AUTO_CLOSE int directory = open(scratch_directory(), O_RDONLY | O_CLOEXEC);
    cr_assert(create_file(directory, name.hex, 0600, stored, sizeof(stored), &err) == 0);
    AUTO_CLOSE int fd = key_record_lock(directory, &name, &record);
    cr_assert(record.state == KEY_FINISHED && record.result_bytes == 7 && record.status_label == 200);
    cr_assert(!strcmp(record.caller, "ci") && !strcmp(record.run_id, "abc") && !strcmp(record.request.hex, "def"));
}
