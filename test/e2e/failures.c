/* When something fails, runtier fails closed, says why, and leaves nothing behind. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "runtime/base/clock.h"
#include "test/e2e/harness.h"

#define TWO_TIERS \
    "tiers: [{name: low, runtime_classes: [real]}, {name: high, runtime_classes: [%s]}]\n" \
    "roles: {job: {tier: high}}\ndefault_role: job\n"

SUITE(failures);

Test(failures, an_unavailable_tier_is_never_replaced_by_a_weaker_one)
{
    use_backend("runc");
    put_file("policy.yaml",
             FORMAT("runtime_classes: {real: {backend: runc}, gone: {backend: runsc, path: /absent/runsc}, "
                    "vm: {backend: kata}}\n" TWO_TIERS,
                    "gone, vm"));
    struct outcome run = BASH("echo ran", "--collect", "x", "--into", "new/deep/");
    cr_assert_not(exists("new"));
    expect_refusal(run, "error", "tier_unavailable", "runtime_classes.gone.path");
    expect_text(at(run, "stdout"), "");
    expect_text(at(run, "backend"), "null");
    cr_assert_eq(RUNTIER("doctor").exit_code, 1);
    expect_nothing_left();
}

Test(failures, the_next_class_of_the_same_tier_stands_in)
{
    use_backend("crun");
    put_script("broken", "#!/bin/sh\necho broken on purpose >&2; exit 1\n");
    put_file("policy.yaml",
             FORMAT("runtime_classes: {real: {backend: crun}, broken: {backend: runc, path: ./broken}}\n" TWO_TIERS,
                    "broken, real"));
    struct outcome run = BASH("echo ran");
    expect_output(run, "ran\n");
    expect_text(at(run, "runtime_class"), "real");
    expect_nothing_left();
    expect_lacks(get_file("state/audit.jsonl"), "interrupted");

    struct outcome doctor = RUNTIER("doctor", "--json");
    cr_assert_eq(doctor.exit_code, 0);
    expect_contains(at(doctor, "runtime_classes.1.error.message"), "broken on purpose");
    expect_text(at(doctor, "tiers.1.runtime_class"), "real");
}

Test(failures, a_gvisor_class_on_the_hosts_kernel_gets_no_job)
{
    /*
     * The disguised runtime must leave cgroups alone as runsc does, or it races with other tests over their parent.
     * crun refuses hybrid cgroups even so, so this test unmounts the unified hierarchy in a mount namespace of its own.
     */
    enter_private_mounts();
    umount2("/sys/fs/cgroup/unified", MNT_DETACH);
    write_faulty_runtime(
        "runsc", FORMAT("#!/bin/sh\nshift 2\nexec %s --cgroup-manager=disabled \"$@\"\n", require_program("crun")));
    struct outcome run = BASH("echo ran");
    expect_refusal(run, "error", "shared_kernel", "host's kernel");
    expect_text(at(run, "stdout"), "");
    expect_contains(RUNTIER("doctor").out, "host's kernel");
    expect_nothing_left();
}

Test(failures, a_runtime_that_hangs_is_ended_with_all_that_it_started)
{
    put_script("hang", "#!/bin/sh\nsetsid sleep 500 &\nsleep 500\n");
    put_file("policy.yaml",
             FORMAT("runtime_classes: {real: {backend: runc, path: ./hang, start_timeout: 2s}}\n" TWO_TIERS, "real"));
    struct process run = START("run", "--json", "--", "true");
    running_sandbox();
    expect_refusal(finish(run, "", 0), "error", "tier_unavailable", "start_timeout");
    expect_nothing_left();
    expect_contains(RUNTIER("doctor").out, "start_timeout");
}

Test(failures, a_runtime_that_starts_nothing_is_an_error)
{
    write_faulty_runtime("runc", "#!/bin/sh\nexit 0\n");
    expect_refusal(BASH("true"), "error", "tier_unavailable", "before its init answered");
    write_faulty_runtime("runc", "#!/bin/sh\necho this is no frame at all\n");
    expect_refusal(BASH("true"), "error", "tier_unavailable", "not runtier's init");
    expect_nothing_left();
}

static pid_t keeper_of(pid_t supervisor)
{
    const char *found = run_with_input("", KEYS("ps", "-o", "pid=", "--ppid", FORMAT("%d", supervisor))).out;
    pid_t keeper = (pid_t)strtol(found, NULL, 10);
    cr_assert_gt(keeper, 1);
    return keeper;
}

ON_EACH_BACKEND(failures, killing_runtier_ends_the_job_and_is_audited)
{
    struct process run = START("run", "--lang", "sh", "-c", "echo ready; sleep 500");
    await_output(run, "ready");
    running_sandbox();
    kill(run.pid, SIGKILL);
    cr_assert_eq(finish(run, "", 0).exit_code, -SIGKILL);
    expect_nothing_left();
    expect_text(at(RUNTIER("audit", "list", "--json"), "1.event"), "interrupted");
    cr_assert_eq(RUNTIER("audit", "verify").exit_code, 0);
}

ON_EACH_BACKEND(failures, gc_or_the_next_run_clears_a_crash_and_spares_the_living)
{
    for (int use_gc = 0; use_gc < 2; use_gc++) {
        struct process run = START("run", "--lang", "sh", "-c", "echo ready; sleep 500");
        await_output(run, "ready");
        const char *id = running_sandbox();
        expect_text(at(RUNTIER("gc", "--json"), "sandboxes"), "0");
        cr_assert_gt(sandbox_pids(id).count, 0);

        pid_t keeper = keeper_of(run.pid);
        kill(run.pid, SIGSTOP);
        kill(keeper, SIGKILL);
        kill(run.pid, SIGKILL);
        finish(run, "", 0);
        for (int64_t deadline = clock_now() + 30 * SECOND; sandbox_pids(id).count && clock_now() < deadline;)
            clock_sleep(10 * MILLISECOND);
        cr_assert_eq(count_entries("state/runs"), 1);
        if (use_gc)
            expect_text(at(RUNTIER("gc", "--json"), "sandboxes"), "1");
        else
            expect_output(BASH("true"), "");
        expect_nothing_left();
    }
    expect_contains(get_file("state/audit.jsonl"), "interrupted");
}

ON_EACH_BACKEND(failures, a_sandbox_that_dies_is_an_error_not_an_exit)
{
    struct process run = START("run", "--lang", "sh", "-c", "echo ready; sleep 500");
    await_output(run, "ready");
    running_sandbox();
    kill(keeper_of(run.pid), SIGTERM);
    struct outcome outcome = finish(run, "", 0);
    cr_assert_eq(outcome.exit_code, 125);
    expect_contains(outcome.err, "ended unexpectedly");
}

Test(failures, what_cannot_be_enforced_is_refused)
{
    use_backend("runc");
    write_policy("image: other", "");
    expect_refusal(BASH("true"), "error", "image_not_found", "other");
    write_policy("mounts: [{source: absent, path: /data}]", "");
    expect_refusal(BASH("true"), "error", "system_error", "absent");
    expect_nothing_left();
}

Test(failures, without_cgroups_nothing_runs)
{
    use_backend("runc");
    enter_private_mounts();
    cr_assert(umount2("/sys/fs/cgroup", MNT_DETACH) == 0);
    expect_refusal(BASH("true"), "error", "tier_unavailable", "cgroup");
    expect_nothing_left();
}

Test(failures, a_state_directory_that_others_can_write_is_refused)
{
    use_backend("runc");
    cr_assert(mkdir("state", 0700) == 0 && chmod("state", 0777) == 0);
    expect_refusal(BASH("true"), "error", "system_error", "another user");
}

Test(failures, teardown_does_not_mind_if_the_state_directory_is_gone)
{
    use_backend("runc");
    struct process run = START("run", "--lang", "sh", "-c", "echo ready; cat");
    await_output(run, "ready");
    running_sandbox();
    cr_assert_eq(run_with_input("", KEYS("rm", "-r", "state")).exit_code, 0);
    cr_assert_eq(finish(run, "", 0).exit_code, 0);
    expect_nothing_left();
    cr_assert_not(exists("state"));
}
