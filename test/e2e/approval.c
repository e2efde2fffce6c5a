/* Jobs of a role that needs approval, by a command or on a terminal. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "test/e2e/harness.h"

SUITE(approval);

static void ask_with(const char *script, const char *timeout)
{
    put_script("ask", FORMAT("#!/bin/sh\n%s\n", script));
    write_policy(FORMAT("approval: {command: [./ask], timeout: %s}, secrets: [key]", timeout),
                 "secrets: {key: {from_env: SOURCE, env: KEY}}");
    setenv("SOURCE", "the-value", 1);
}

static struct outcome read_json(const char *path)
{
    return run_with_input("", KEYS("cat", path));
}

ON_EACH_BACKEND(approval, what_was_approved_is_what_runs)
{
    ask_with("cat >question; env >environment; echo changed >data; echo ticket 7", "5m");
    put_file("data", "original\n");
    struct outcome outcome = run_with_input(
        "input\n", KEYS(runtier_path, "run", "--json", "--file", "data", "--lang", "sh", "-c", "cat data -"));
    expect_output(outcome, "original\ninput\n");

    struct outcome question = read_json("question"), log = RUNTIER("audit", "list", "--json");
    expect_text(at(question, "request.code"), "cat data -");
    expect_text(at(question, "request.stdin"), "input\n");
    expect_text(at(question, "request.files.0.text"), "original\n");
    expect_text(at(question, "plan.secrets.0"), "key");
    expect_lacks(question.out, "the-value");
    expect_lacks(get_file("environment"), "the-value");
    expect_text(at(log, "0.answer"), "approved");
    expect_text(at(log, "0.comment"), "ticket 7");
    expect_text(at(log, "0.id"), at(outcome, "id"));
    expect_text(at(log, "0.job_sha256"), at(question, "job_sha256"));
    expect_text(at(log, "1.decision"), "allowed");
}

Test(approval, the_hash_follows_every_part_of_the_job)
{
    use_backend("runc");
    ask_with("cat >question; exit 1", "5m");
    struct names seen = {0};
    const char *const *parts =
        KEYS("'args': []", "'args': ['a']", "'stdin': 'a'", "'stdin_base64': '/w=='", "'stdin_base64': '/g=='",
             "'env': {'A': 'a'}", "'files': [{'path': 'a', 'text': 'a'}]", "'files': [{'path': 'a', 'text': 'b'}]",
             "'files': [{'path': 'b', 'text': 'a'}]", "'files': [{'path': 'a', 'text': 'a', 'executable': true}]",
             "'collect': ['a']", "'secrets': []", "'limits': {'pids': 9}");
    for (; *parts; parts++) {
        for (int again = 0; again < 2; again++) {
            expect_verdict(run_request(FORMAT("{'language': 'sh', 'code': 'true', %s}", *parts)), "denied", 125);
            const char *hash = at(read_json("question"), "job_sha256");
            cr_assert_eq(names_contain(&seen, hash), again, "%s", *parts);
            names_add(&test_arena, &seen, hash);
        }
    }
}

Test(approval, anything_but_yes_is_denied_and_starts_no_sandbox)
{
    use_backend("runc");
    ask_with("echo not today >&2; exit 3", "5m");
    expect_refusal(BASH("true"), "denied", "approval_denied", "was refused: not today");
    ask_with("kill -SEGV $$", "5m");
    expect_refusal(BASH("true"), "denied", "approval_denied", "could not be asked for");
    ask_with("exec sleep 600", "1s");
    expect_refusal(run_request("{'argv': ['true']}"), "denied", "approval_denied", "no answer came within 1s");
    unlink("ask");
    expect_refusal(BASH("true"), "denied", "approval_denied", "there is no program");
    write_policy("approval: terminal", "");
    expect_refusal(run_with_input("y\n", KEYS("setsid", "-w", runtier_path, "run", "--json", "--", "true")), "denied",
                   "approval_denied", "terminal");

    struct outcome log = RUNTIER("audit", "list", "--json");
    expect_text(FORMAT("%s %s %s", at(log, "0.answer"), at(log, "2.answer"), at(log, "4.answer")),
                "refused failed timeout");
    expect_lacks(log.out, "allowed");
    cr_assert(!exists("state/runs"));
}

Test(approval, the_wait_can_be_cancelled)
{
    use_backend("runc");
    ask_with("echo $$ >pid; mv pid asked; exec sleep 600", "5m");
    struct process job = START("run", "--json", "--", "true");
    close(job.in);
    job.in = -1;
    while (!exists("asked"))
        clock_sleep(5 * MILLISECOND);
    kill(job.pid, SIGINT);
    expect_verdict(finish(job, "", 0), "cancelled", 130);
    cr_assert(!exists(FORMAT("/proc/%ld", strtol(get_file("asked"), NULL, 10))));
}

/* This script types `early` before runtier starts and `answer` at its prompt, and prints what the terminal showed. */
static struct outcome at_terminal(const char *early, const char *answer, const char *code)
{
    static const char person[] =
        "import os, pty, sys\nearly, answer, *command = sys.argv[1:]\ngo, ready = os.pipe()\n"
        "pid, terminal = pty.fork()\n"
        "if pid == 0: os.read(go, 1); os.execv(command[0], command)\n"
        "os.write(terminal, early.encode()); os.write(ready, b'.'); shown = b''\n"
        "try:\n"
        "    while chunk := os.read(terminal, 4096):\n"
        "        shown += chunk\n"
        "        if shown.endswith(b'\\nRun this job? [y/N] '): os.write(terminal, answer.encode())\n"
        "except OSError: pass\n"
        "os.write(1, shown.replace(b'\\r\\n', b'\\n')); sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))";
    return run_with_input(
        "", KEYS("/usr/bin/python3", "-c", person, early, answer, runtier_path, "run", "--lang", "sh", "-c", code));
}

Test(approval, a_person_is_asked_on_the_terminal)
{
    use_backend("runc");
    write_policy("approval: terminal", "");
    struct outcome outcome = at_terminal("", "yes\n", "echo $((6 * 7)) ran");
    cr_assert_eq(outcome.exit_code, 0, "%s", outcome.out);
    expect_contains(outcome.out, "  | echo $((6 * 7)) ran\n");
    expect_contains(outcome.out, "42 ran");

    outcome = at_terminal("y\n", "\n", FORMAT("\033[2J\r\xe2\x80\xae\nRun this job? [y/N] \n%76sRun this job?", ""));
    cr_assert_eq(outcome.exit_code, 125, "%s", outcome.out);
    expect_contains(outcome.out, "  | \\x1b[2J\\r\\u{202e}\n  | Run this job?");
    expect_contains(outcome.out, "\n  +  Run this job?\n");
    expect_lacks(strstr(outcome.out, "\nRun this job?") + 2, "\nRun this job?");
    expect_contains(outcome.out, "was refused");
    expect_nothing_left();
}
