/* The supervisor on a fake sandbox, whose init is a function of the test that answers each frame. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "test/fake/sandbox.h"
#include "test/unit/support.h"

static struct fake_sandbox fake;
static struct supervisor *const supervisor = &fake.supervisor;
static struct result result;
static struct job_request request;

static struct {
    struct operation operation;
    struct link link;
    void (*answer)(const struct frame *frame);
    bool has_had[FRAME_KIND_COUNT];
} init;

static void play_init(struct operation *operation, const short ready[WATCHED_MAX])
{
    struct frame frame;
    struct operation *owner;
    if (ready[0])
        frame_reader_fill(&init.link.reader, fake.init_input);
    while (link_receive(&init.link, &frame, &owner) > 0) {
        init.has_had[frame.kind] = true;
        if (frame.kind == FRAME_HELLO || frame.kind == FRAME_PING)
            link_send(&init.link, (struct frame){frame.kind == FRAME_PING ? FRAME_PONG : FRAME_HELLO, 0, frame.head});
        else
            init.answer(&frame);
    }
    link_flush(&init.link, fake.init_output);
    operation_watch(operation, 0, fake.init_input, POLLIN);
}

static void begin(void)
{
    fake_sandbox_open(&fake, SANDBOX_FOR_ONE_JOB);
    init = (__typeof__(init)){.operation.advance = play_init, .link = link_make(SIDE_INIT)};
    operation_start(&init.operation, &supervisor->loop);
    static const char *const command[] = {"true", NULL};
    request = fake_job_request(command, &result);
}

static void end(void)
{
    fake_sandbox_close(&fake);
    link_free(&init.link);
    result_free(&result);
    end_test();
}

TestSuite(supervisor, .init = begin, .fini = end, .timeout = 120);

static void run_with(void (*answer)(const struct frame *))
{
    init.answer = answer;
    cr_assert_eq(supervisor_await_start(supervisor, -1, &err), 0, "%s", err.message);
    job_run(supervisor, &request);
}

static void send_exit(const struct frame *to, enum job_ending ending, uint32_t value)
{
    link_send(&init.link, (struct frame){FRAME_EXIT, to->channel, &(struct wire_exit){ending, .value = value}});
}

static void exit_at_once(const struct frame *frame)
{
    if (frame->kind != FRAME_START)
        return;
    cr_assert_eq(fake.limits.value[LIMIT_CPUS], 1000, "every limit is in force before the job starts");
    fake.usage.cpu_ns += 7000;
    link_send_text(&init.link, FRAME_DATA, frame->channel, "out");
    send_exit(frame, ENDED_EXITED, 3);
}

static void exit_when_killed(const struct frame *frame)
{
    if (frame->kind == FRAME_KILL)
        send_exit(frame, ENDED_KILLED, 0);
}

Test(supervisor, a_job_gets_its_verdict_and_only_its_own_usage)
{
    fake.usage.cpu_ns = 5000000;
    run_with(exit_at_once);
    cr_assert(result.status == STATUS_EXITED && result.exit_code == 3 && result.usage.cpu_ns == 7000);
    expect_text(buffer_text(&result.streams[0].kept.tail), "out");
    cr_assert_not(fake.is_killed);
}

Test(supervisor, a_sandbox_on_the_wrong_kernel_does_not_start)
{
    fake.shares_kernel = true;
    cr_assert(supervisor_await_start(supervisor, -1, &err) < 0 && err.code == ERROR_SHARED_KERNEL);
}

Test(supervisor, no_job_starts_without_its_limits)
{
    fake.refuses_limits = true;
    run_with(exit_at_once);
    cr_assert(result.status == STATUS_ERROR && !init.has_had[FRAME_START] && !supervisor->has_begun_a_job);
}

Test(supervisor, a_failed_start_quotes_the_runtime)
{
    fake_sandbox_send_event(&fake, (struct sandbox_event){SANDBOX_START_FAILED, "it exited with 1"});
    fake_sandbox_send_event(&fake, (struct sandbox_event){SANDBOX_DIAGNOSTIC, "no such flag "});
    cr_assert_eq(supervisor_await_start(supervisor, -1, &err), -1);
    expect_text(err.message, "it exited with 1: no such flag");
}

Test(supervisor, the_host_keeps_the_deadline_itself)
{
    request.process.timeout_ms = 1;
    run_with(exit_when_killed);
    cr_assert(result.status == STATUS_TIMEOUT && (fake.modes_seen & 1U << MODE_STOPPING_JOB) && !fake.is_killed);
}

static void run_out_of_memory(const struct frame *frame)
{
    if (frame->kind == FRAME_START)
        fake_sandbox_send_event(&fake, (struct sandbox_event){SANDBOX_OUT_OF_MEMORY});
    if (frame->kind == FRAME_KILL)
        send_exit(frame, ENDED_EXITED, 0);
}

Test(supervisor, running_out_of_memory_outranks_a_clean_exit)
{
    run_with(run_out_of_memory);
    cr_assert_eq(result.status, STATUS_OUT_OF_MEMORY);
}

static void die_silently(const struct frame *frame)
{
    if (frame->kind == FRAME_START)
        fake_sandbox_send_event(&fake, (struct sandbox_event){SANDBOX_ENDED});
}

Test(supervisor, a_sandbox_that_ends_with_its_pipe_open_is_a_failure_and_no_verdict_of_the_job)
{
    run_with(die_silently);
    cr_assert(result.status == STATUS_ERROR && result.error.code == ERROR_SANDBOX_FAILED && fake.is_killed);
}

Test(supervisor, a_job_that_is_cancelled_while_it_loads_never_starts)
{
    AUTO_CLOSE int cancel = request.io.cancel = eventfd(1, 0);
    run_with(exit_at_once);
    cr_assert_eq(supervisor_await_whole(supervisor, supervisor_ping(supervisor), -1, &err), 0);
    cr_assert(result.status == STATUS_CANCELLED && init.has_had[FRAME_RESET] && !init.has_had[FRAME_START]);
}

static void exit_before_the_start(const struct frame *frame)
{
    if (frame->kind == FRAME_FILTER)
        frame_append(&init.link.out, &(struct frame){FRAME_EXIT, frame->channel, &(struct wire_exit){0}});
}

Test(supervisor, a_frame_out_of_turn_ends_the_sandbox)
{
    run_with(exit_before_the_start);
    cr_assert(result.status == STATUS_ERROR && strstr(result.error.message, "protocol"));
}
