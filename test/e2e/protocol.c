/* The init's protocol, spoken by hand to an init that a bare runtime started. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>

#include "runtime/base/files.h"
#include "runtime/wire/frame.h"
#include "test/e2e/harness.h"

SUITE(protocol);

static struct process init;
static struct frame_reader reader;
static struct buffer outgoing;

/* Sends what is queued, and returns the job's output up to a frame of the given kind. */
static const char *exchange(enum frame_kind until, struct frame *frame)
{
    const char *output = "";
    cr_assert_eq(write_all(init.in, outgoing.data, outgoing.length), 0);
    buffer_truncate(&outgoing, 0);
    for (;;) {
        int found = frame_next(&reader, frame);
        cr_assert(found >= 0 && (!found || frame->kind != FRAME_FAILED));
        if (!found)
            cr_assert(poll(&(struct pollfd){init.out, POLLIN, 0}, 1, 120000) > 0 &&
                      frame_reader_fill(&reader, init.out) > 0);
        else if (frame->kind == until)
            return output;
        else if (frame->kind == FRAME_STDOUT || frame->kind == FRAME_FILE_DATA)
            output = FORMAT("%s%.*s", output, (int)frame->length, frame->payload);
    }
}

static void queue_job(const char *script, uint64_t timeout_ms)
{
    static const struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct wire_start start = {.timeout_ms = timeout_ms, .process_limit = UINT64_MAX};
    for (const char *const *word = KEYS("/bin/sh", "-c", script); *word; word++)
        frame_append_text(&outgoing, FRAME_ARG, *word);
    frame_append(&outgoing, FRAME_FILTER, NULL, 0, &allow, sizeof(allow));
    frame_append(&outgoing, FRAME_START, &start, sizeof(start), NULL, 0);
}

static void expect_ending(enum job_ending ending, const char *output)
{
    struct frame frame;
    struct wire_exit exit;
    expect_text(exchange(FRAME_EXIT, &frame), output);
    frame_head(&frame, &exit, sizeof(exit));
    cr_assert_eq(exit.ending, ending);
}

ON_EACH_BARE_RUNTIME(protocol, an_init_waits_and_runs_jobs_in_turn_until_its_channel_closes)
{
    struct frame frame;
    struct outcome written = RUNTIER("bundle", "--json", "--to", "b", "--", "true");
    const char *config = get_file("b/config.json"), *job_file = strstr(config, "\"/.runtier/job\"");
    const char *comma = memrchr(config, ',', (size_t)(job_file - config));
    put_file("b/config.json", FORMAT("%.*s%s", (int)(comma - config), config, job_file + strlen("\"/.runtier/job\"")));
    init = start_bare_runtime(written);
    exchange(FRAME_HELLO, &frame);

    queue_job("echo first >log; sleep 500 & sleep 500", 2000);
    expect_ending(ENDED_DEADLINE, "");
    queue_job("echo second >>log; echo ready; sleep 500", 500000);
    exchange(FRAME_STDOUT, &frame);
    frame_append_empty(&outgoing, FRAME_KILL);
    expect_ending(ENDED_KILLED, "");

    /* These two are late for the last job, and must not reach the next. */
    frame_append_empty(&outgoing, FRAME_KILL);
    frame_append_text(&outgoing, FRAME_STDIN, "stale");
    queue_job("cat >>log; set -- /proc/[0-9]*; echo $#", 500000);
    frame_append_text(&outgoing, FRAME_STDIN, "third\n");
    frame_append_empty(&outgoing, FRAME_STDIN_END);
    expect_ending(ENDED_EXITED, "2\n");

    frame_append_text(&outgoing, FRAME_PATTERN, "log");
    frame_append(&outgoing, FRAME_COLLECT, &(struct wire_collect){4096}, sizeof(struct wire_collect), NULL, 0);
    expect_text(exchange(FRAME_COLLECTED, &frame), "first\nsecond\nthird\n");

    queue_job("echo ready; sleep 500", 500000);
    exchange(FRAME_STDOUT, &frame);
    cr_assert_eq(finish(init, "", 0).exit_code, 0);
}
