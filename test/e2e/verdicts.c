/* Every way that a job can end. */
#include <signal.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "test/e2e/harness.h"

SUITE(verdicts);

ON_EACH_BACKEND(verdicts, exit_codes_are_the_programs_own)
{
    static const int codes[] = {0, 1, 124, 125, 127, 137, 255};
    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        struct outcome run = BASH(FORMAT("echo 'container does not exist' >&2; exit %d", codes[i]));
        expect_verdict(run, "exited", codes[i]);
        cr_assert_eq(number_at(run, "exit_code"), codes[i]);
        expect_text(at(run, "signal"), "null");
        expect_text(at(run, "error"), "null");
    }
}

ON_EACH_BACKEND(verdicts, signals_are_named)
{
    static const struct {
        const char *code, *name;
        int number;
    } deaths[] = {
        {"import os; os.kill(os.getpid(), 9)", "SIGKILL", SIGKILL},
        {"import os, time; os.kill(os.getpid(), 15); time.sleep(30)", "SIGTERM", SIGTERM},
        {"import os; os.abort()", "SIGABRT", SIGABRT},
        {"import ctypes; ctypes.string_at(0)", "SIGSEGV", SIGSEGV},
        {"import os; os.killpg(0, 9)", "SIGKILL", SIGKILL},
    };
    for (size_t i = 0; i < COUNT_OF(deaths); i++) {
        struct outcome run = PYTHON(deaths[i].code);
        expect_verdict(run, "signaled", 128 + deaths[i].number);
        expect_text(at(run, "signal"), deaths[i].name);
        expect_text(at(run, "exit_code"), "null");
    }
}

ON_EACH_BACKEND(verdicts, a_command_that_cannot_start_is_exec_failed)
{
    struct outcome missing = run_request("{'argv': ['absent-program']}");
    expect_verdict(missing, "exec_failed", 127);
    expect_contains(at(missing, "error.message"), "absent-program");
    expect_verdict(
        run_request("{'argv': ['./s'], 'files': [{'path': 's', 'text': '#!/absent\\n', 'executable': true}]}"),
        "exec_failed", 127);
    expect_verdict(run_request("{'argv': ['./s'], 'files': [{'path': 's', 'text': '#!/bin/sh\\n'}]}"), "exec_failed",
                   126);
    expect_verdict(run_request("{'argv': ['./s'], 'files': [{'path': 's', 'text': 'junk', 'executable': true}]}"),
                   "exec_failed", 126);
    expect_verdict(run_request("{'argv': ['/usr']}"), "exec_failed", 126);
    expect_output(run_request("{'argv': ['s'], 'env': {'PATH': '/absent:/workspace'}, "
                              "'files': [{'path': 's', 'text': '#!/bin/sh\\necho found', 'executable': true}]}"),
                  "found\n");
}

ON_EACH_BACKEND(verdicts, a_timeout_ends_everything_and_keeps_what_was_made)
{
    struct outcome run = BASH("trap '' TERM INT HUP; echo begun; echo half >part; setsid sleep 500 & kill -STOP $$",
                              "--timeout", "3s", "--collect", "part");
    expect_verdict(run, "timeout", 124);
    expect_text(at(run, "stdout"), "begun\n");
    expect_text(at(run, "files.0.text"), "half\n");
    cr_assert_geq(number_at(run, "usage.wall_ms"), 3000);
}

ON_EACH_BACKEND(verdicts, a_timeout_holds_against_a_flood_of_forks)
{
    expect_verdict(PYTHON("import os\nwhile True:\n    try: os.fork()\n    except OSError: pass", "--timeout", "2s",
                          "--pids", "16", "--cpus", "0.3"),
                   "timeout", 124);
}

ON_EACH_BACKEND(verdicts, the_job_ends_with_its_main_process)
{
    expect_output(BASH("sleep 500 & setsid sleep 500 & echo finished", "--timeout", "2m"), "finished\n");
}

ON_EACH_BACKEND(verdicts, a_signal_to_runtier_cancels)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct process run = START("run", "--lang", "sh", "-c", "trap '' INT TERM; echo ready; sleep 500");
        await_output(run, "ready");
        running_sandbox();
        kill(run.pid, signals[i]);
        struct outcome outcome = finish(run, "", 0);
        cr_assert_eq(outcome.exit_code, 130);
        expect_text(outcome.err, "runtier: cancelled\n");
        expect_nothing_left();
    }
}

ON_EACH_BACKEND(verdicts, cancelling_during_the_start_still_gives_one_result)
{
    struct process run = START("run", "--json", "--", "sleep", "500");
    running_sandbox();
    kill(run.pid, SIGINT);
    expect_verdict(finish(run, "", 0), "cancelled", 130);
}

ON_EACH_BACKEND(verdicts, a_reader_that_goes_away_cancels)
{
    static const char *const scripts[] = {"echo ready; yes", "echo ready; sleep 500"};
    for (size_t i = 0; i < COUNT_OF(scripts); i++) {
        struct process run = START("run", "--lang", "sh", "-c", scripts[i]);
        await_output(run, "ready");
        close_fd(&run.out);
        cr_assert_eq(finish(run, "", 0).exit_code, 130);
    }
}

ON_EACH_BACKEND(verdicts, without_json_a_verdict_is_one_line)
{
    struct outcome plain = RUNTIER("run", "--lang", "sh", "-c", "echo out; echo err >&2; exit 3");
    cr_assert_eq(plain.exit_code, 3);
    expect_text(plain.out, "out\n");
    expect_text(plain.err, "err\n");
    struct outcome late = RUNTIER("run", "--timeout", "300ms", "--", "sleep", "500");
    expect_contains(RUNTIER("run", "--", "sh", "-c", "printf 50%% >&2; kill $$").err, "50%\nruntier: signaled");
    cr_assert_eq(late.exit_code, 124);
    expect_text(late.err, "runtier: timeout: the job ran past its 300ms; see --timeout\n");
}

/* This has one short job for each verdict, so that the emulated machine can run them all quickly. */
ON_EACH_BACKEND(verdicts, every_verdict_in_brief)
{
    expect_verdict(BASH("kill -SEGV $$"), "signaled", 139);
    expect_verdict(run_request("{'argv': ['absent-program']}"), "exec_failed", 127);
    expect_verdict(BASH("sleep 500", "--timeout", "500ms"), "timeout", 124);
    struct process run = START("run", "--", "sh", "-c", "echo ready; sleep 500");
    await_output(run, "ready");
    kill(run.pid, SIGINT);
    cr_assert_eq(finish(run, "", 0).exit_code, 130);
}
