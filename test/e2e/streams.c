/* stdin, stdout and stderr. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "test/e2e/harness.h"

SUITE(streams);

ON_EACH_BACKEND(streams, input_arrives_whole_and_ends)
{
    expect_output(run_request("{'argv': ['cat'], 'stdin': 'first\\nlast'}"), "first\nlast");
    expect_output(run_request("{'argv': ['cat']}"), "");
    expect_output(run_request("{'argv': ['od', '-An', '-tx1'], 'stdin_base64': 'AP8K'}"), " 00 ff 0a\n");
}

ON_EACH_BACKEND(streams, binary_data_streams_through_unchanged)
{
    const size_t length = 6 << 20;
    char *data = arena_alloc(&test_arena, length, 1);
    for (size_t i = 0; i < length; i++)
        data[i] = (char)(i * 2654435761U >> 13);
    struct outcome run = finish(START("run", "--max-output", "8Mi", "--", "cat"), data, length);
    cr_assert(run.exit_code == 0 && run.out_length == length && memcmp(run.out, data, length) == 0, "%s", run.err);
}

ON_EACH_BACKEND(streams, a_job_can_hold_a_conversation)
{
    struct process run = START("run", "--lang", "python", "-c", "print('name?'); print('hello', input())");
    await_output(run, "name?\n");
    cr_assert_eq(write(run.in, "you\n", 4), 4);
    await_output(run, "hello you\n");
    cr_assert_eq(finish(run, "", 0).exit_code, 0);
}

ON_EACH_BACKEND(streams, unread_input_holds_nothing_up)
{
    const size_t length = 4 << 20;
    const char *data = arena_alloc(&test_arena, length, 1);
    expect_verdict(finish(START("run", "--json", "--", "true"), data, length), "exited", 0);
    expect_verdict(finish(START("run", "--json", "--timeout", "1", "--", "sleep", "500"), data, length), "timeout",
                   124);
}

ON_EACH_BACKEND(streams, bytes_that_are_not_text_come_back_exactly)
{
    struct outcome run = BASH("printf 'a\\300\\200\\355\\240\\200z'; printf '\\376' >&2");
    expect_output(run, "a\uFFFD\uFFFD\uFFFD\uFFFD\uFFFDz");
    expect_text(at(run, "stdout_base64"), "YcCA7aCAeg==");
    expect_text(at(run, "stderr_base64"), "/g==");
}

ON_EACH_BACKEND(streams, output_is_cut_between_characters_and_the_job_runs_on)
{
    struct outcome run = PYTHON("print('\\U0001F600' * 50000); open('after', 'w').write('yes')", "--max-output", "10",
                                "--collect", "after");
    expect_output(run, "\U0001F600\U0001F600");
    expect_text(at(run, "stdout_bytes"), "200001");
    expect_text(at(run, "stdout_truncated"), "true");
    expect_text(at(run, "stderr_truncated"), "false");
    expect_text(at(run, "stdout_base64"), "(absent)");
    expect_text(at(run, "files.0.text"), "yes");

    struct outcome plain = RUNTIER("run", "--max-output", "4", "--", "echo", "abcdef");
    expect_text(plain.out, "abcd");
    expect_text(plain.err, "runtier: stdout was truncated at 4; see --max-output\n");
}

ON_EACH_BACKEND(streams, both_streams_can_be_large_and_reopened)
{
    struct outcome run = BASH("yes o | head -c 3M >/dev/stdout & yes e | head -c 3M >/dev/stderr; wait; cat /dev/stdin",
                              "--max-output", "3Mi");
    expect_verdict(run, "exited", 0);
    cr_assert(strlen(at(run, "stdout")) == 3 << 20 && strlen(at(run, "stderr")) == 3 << 20);
    cr_assert(!strchr(at(run, "stdout"), 'e') && !strchr(at(run, "stderr"), 'o'));
    expect_text(at(run, "stdout_truncated"), "false");
}

ON_EACH_BACKEND(streams, the_supervisor_stays_small_however_much_goes_by)
{
    cr_assert_eq(run_with_input("", KEYS("sh", "-c", "head -c 40M /dev/urandom >big")).exit_code, 0);
    /* The first run also builds the image `host`, which takes memory of its own. */
    expect_output(BASH("true"), "");
    struct process run =
        START("run", "--timeout", "9m", "--max-output", "48Mi", "--file", "big", "--lang", "sh", "-c",
              "cat big | tr '\\0' x | wc -c >&2; head -c 40M /dev/zero | tr '\\0' x; echo; echo sent; cat");
    char tail[8] = "", chunk[65536];
    for (ssize_t got; strcmp(tail, "sent\n") != 0 && (got = read(run.out, chunk, sizeof(chunk))) > 0;)
        memcpy(tail, chunk + (got < 5 ? 0 : got - 5), got < 5 ? (size_t)got : 5);
    expect_text(tail, "sent\n");
    long peak_kib = strtol(strstr(get_file(FORMAT("/proc/%d/status", run.pid)), "VmHWM:") + strlen("VmHWM:"), NULL, 10);
    expect_text(finish(run, "", 0).err, "41943040\n");
    cr_assert(peak_kib > 0 && peak_kib < 5 << 10, "%ld KiB", peak_kib);
}

ON_EACH_BACKEND(streams, a_stalled_reader_does_not_extend_the_deadline)
{
    struct process run = START("run", "--timeout", "1", "--max-output", "64Mi", "--", "yes");
    running_sandbox();
    /* The sandbox is torn down even though its output has not been read. */
    expect_nothing_left();
    struct outcome outcome = finish(run, "", 0);
    cr_assert_eq(outcome.exit_code, 124);
    cr_assert(outcome.out_length > 0 && outcome.out_length < 4 << 20);
}

ON_EACH_BACKEND(streams, a_slow_reader_loses_nothing_and_causes_no_timeout)
{
    struct process run = START("run", "--timeout", "5", "--", "head", "-c", "100000", "/dev/zero");
    running_sandbox();
    expect_nothing_left();
    struct outcome outcome = finish(run, "", 0);
    cr_assert(outcome.exit_code == 0 && outcome.out_length == 100000, "%d %s", outcome.exit_code, outcome.err);
}

Test(streams, a_signal_while_the_result_is_being_written_damages_nothing)
{
    use_backend("runc");
    struct process run = START("run", "--json", "--", "sh", "-c", "yes | head -c 900000");
    cr_assert_eq(poll(&(struct pollfd){run.out, POLLIN, 0}, 1, 120000), 1);
    expect_nothing_left();
    kill(run.pid, SIGTERM);
    struct outcome outcome = finish(run, "", 0);
    expect_verdict(outcome, "exited", 0);
    cr_assert_eq(strlen(at(outcome, "stdout")), 900000);
}

Test(streams, closed_or_full_standard_streams_are_handled)
{
    use_backend("runc");
    cr_assert_eq(run_with_input("", KEYS("sh", "-c", "\"$0\" run -- echo hello <&- >&- 2>&-", runtier_path)).exit_code,
                 125);
    cr_assert_eq(RUNTIER("audit", "verify").exit_code, 0);
    struct outcome full = run_with_input("", KEYS("sh", "-c", "\"$0\" run -- echo hello >/dev/full", runtier_path));
    cr_assert_eq(full.exit_code, 125);
    expect_contains(full.err, "No space left");
    expect_nothing_left();
}
