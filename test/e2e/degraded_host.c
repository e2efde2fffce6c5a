/* Runs on a host that is short of some resource, or from a careless caller. Each must work or give a clear error. */
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "test/e2e/harness.h"

SUITE(degraded_host);

/* `script` gets runtier as $0. */
static struct outcome in_shell(const char *script)
{
    return run_with_input("", KEYS("bash", "-c", script, runtier_path));
}

static void expect_log_is_whole(void)
{
    expect_nothing_left();
    struct outcome verified = RUNTIER("audit", "verify");
    cr_assert_eq(verified.exit_code, 0, "%s", verified.out);
}

Test(degraded_host, on_a_full_disk_nothing_runs_unrecorded_and_all_works_again_afterwards)
{
    static const char page[4096];
    use_backend("runc");
    enter_private_mounts();
    cr_assert(mkdir("state", 0700) == 0 && mount("tmpfs", "state", "tmpfs", 0, "size=8m,mode=700") == 0);
    /* First with no caches, and then with them. */
    for (int round = 0; round < 2; round++) {
        AUTO_CLOSE int filler = open("state/filler", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        while (write(filler, page, sizeof(page)) > 0)
            continue;
        struct outcome run = BASH("echo ran");
        expect_verdict(run, "error", 125);
        expect_contains(at(run, "error.message"), "No space left");
        expect_text(at(run, "stdout"), "");
        expect_contains(RUNTIER("doctor").out, "is full");
        cr_assert(ftruncate(filler, 0) == 0);
        expect_output(BASH("echo ran"), "ran\n");
        expect_log_is_whole();
    }
}

static void expect_no_volumes(const char *cause)
{
    struct outcome doctor = RUNTIER("doctor", "--json");
    cr_assert_eq(doctor.exit_code, 0, "%s", doctor.out);
    expect_text(at(doctor, "volumes.ok"), "false");
    expect_contains(at(doctor, "volumes.error.message"), cause);
    expect_contains(at(doctor, "volumes.error.message"), "workspace: memory");
    expect_text(at(RUNTIER("verify", "--json", "--only", "volume"), "roles.0.promises.volume.outcome"), "not_promised");
}

Test(degraded_host, doctor_names_what_volumes_lack)
{
    use_backend("runc");
    enter_private_mounts();
    put_file("plain", "");
    cr_assert(mount("plain", "/dev/loop-control", NULL, MS_BIND, NULL) == 0);
    expect_no_volumes("/dev/loop-control");
    cr_assert(umount("/dev/loop-control") == 0);

    const char *tool = require_program("mke2fs");
    cr_assert(mount("plain", tool, NULL, MS_BIND, NULL) == 0);
    expect_no_volumes("install e2fsprogs");
    cr_assert(umount(tool) == 0);

    cr_assert(mount("ramfs", "state", "ramfs", 0, "mode=700") == 0);
    expect_no_volumes("cannot set space aside");
    cr_assert(umount("state") == 0);
}

Test(degraded_host, a_full_destination_leaves_no_half_file_and_the_result_has_it)
{
    use_backend("runc");
    enter_private_mounts();
    cr_assert(mkdir("into", 0755) == 0 && mount("tmpfs", "into", "tmpfs", 0, "size=64k") == 0);
    struct outcome run =
        BASH("yes | head -c 100000 >big; echo ok >small", "--collect", "big", "--collect", "small", "--into", "into");
    expect_refusal(run, "error", "delivery_failed", "No space left");
    cr_assert_eq(strlen(at(run, "files.0.text")), 100000);
    cr_assert_eq(count_entries("into"), 1);
    expect_text(get_file("into/small"), "ok\n");
}

Test(degraded_host, a_read_only_state_directory_is_named)
{
    use_backend("runc");
    expect_output(BASH("true"), "");
    expect_nothing_left();
    enter_private_mounts();
    cr_assert(mount("state", "state", NULL, MS_BIND, NULL) == 0 &&
              mount(NULL, "state", NULL, MS_BIND | MS_REMOUNT | MS_RDONLY, NULL) == 0);
    expect_refusal(BASH("echo ran"), "error", "audit_failed", "Read-only file system");
    cr_assert_eq(RUNTIER("audit", "verify").exit_code, 0);
}

Test(degraded_host, with_any_number_of_descriptors_it_works_or_says_why)
{
    size_t refused = 0;
    use_backend("crun");
    for (int limit = 5; limit < 40; limit++) {
        struct outcome run = in_shell(FORMAT("ulimit -n %d; exec \"$0\" run --json -- echo ran", limit));
        if (run.exit_code == 0) {
            expect_output(run, "ran\n");
            continue;
        }
        refused++;
        cr_assert(run.exit_code == 125 && strstr(at(run, "error.message"), "Too many open files"), "with %d: %s", limit,
                  run.out);
    }
    cr_assert(refused > 0 && refused < 35);
    cr_assert_eq(RUNTIER("gc").exit_code, 0);
    expect_log_is_whole();
}

Test(degraded_host, gvisor_says_how_many_descriptors_it_needs)
{
    use_backend("runsc");
    expect_refusal(in_shell("ulimit -n 256; exec \"$0\" run --json -- echo ran"), "error", "tier_unavailable",
                   "ulimit");
    expect_output(in_shell("ulimit -n 512; ulimit -Sn 64; exec \"$0\" run --json -- echo ran"), "ran\n");
    expect_log_is_whole();
}

ON_EACH_BACKEND(degraded_host, a_strict_umask_and_closed_streams_change_nothing)
{
    struct outcome run =
        in_shell("umask 777; exec \"$0\" run --collect a --into into --lang sh -c 'cat; echo x >&2; ls "
                 "/etc/passwd >a' <&- >&- 2>&-");
    cr_assert_eq(run.exit_code, 0);
    expect_text(get_file("into/a"), "/etc/passwd\n");
    expect_output(BASH("echo ran"), "ran\n");
    expect_log_is_whole();
}

Test(degraded_host, output_that_cannot_be_written_is_an_error)
{
    use_backend("runc");
    for (const char *const *flag = KEYS("", "--json"); *flag; flag++) {
        struct outcome run = in_shell(FORMAT("\"$0\" run %s -- echo lost >/dev/full", *flag));
        cr_assert_eq(run.exit_code, 125);
        expect_contains(run.err, "No space left");
        run = in_shell(FORMAT("\"$0\" run %s -- echo lost >&-", *flag));
        cr_assert_eq(run.exit_code, 125);
        expect_contains(run.err, "stdout");
    }
    expect_log_is_whole();
}

Test(degraded_host, a_hundred_runs_at_once_all_succeed)
{
    struct process runs[100];
    use_backend("crun");
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        runs[i] = START("run", "--timeout", "10m", "--lang", "sh", "-c", FORMAT("echo ready; read line; echo %zu", i));
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        await_output(runs[i], "ready\n");
    cr_assert_eq(count_entries("state/runs"), COUNT_OF(runs));
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        expect_text(finish(runs[i], "\n", 1).out, FORMAT("%zu\n", i));
    expect_log_is_whole();
    expect_text(at(RUNTIER("audit", "verify", "--json"), "records"), "200");
}
