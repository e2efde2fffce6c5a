#include "test/fake/sandbox.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/base/files.h"

static struct fake_sandbox *fake_of(struct sandbox *sandbox)
{
    return OWNER_OF(sandbox, struct fake_sandbox, supervisor.sandbox);
}

/* Only the supervisor's end does not block. */
static void make_pipe(int *supervisor_end, int *other_end, bool supervisor_writes)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0 || fcntl(ends[supervisor_writes], F_SETFL, O_NONBLOCK) < 0)
        abort();
    *supervisor_end = ends[supervisor_writes];
    *other_end = ends[!supervisor_writes];
}

static int create(struct sandbox *sandbox, const struct sandbox_request *request, struct error *err)
{
    (void)request, (void)err;
    struct fake_sandbox *fake = fake_of(sandbox);
    make_pipe(&sandbox->to_init, &fake->init_input, true);
    make_pipe(&sandbox->from_init, &fake->init_output, false);
    make_pipe(&sandbox->event_fds[0], &fake->events, false);
    return 0;
}

static int check_isolation(struct sandbox *sandbox, const struct kernel_identity *kernel, struct error *err)
{
    (void)kernel;
    return fake_of(sandbox)->shares_kernel ? fail(err, ERROR_SHARED_KERNEL, "it shares the kernel") : 0;
}

static bool take_event(struct sandbox *sandbox, struct sandbox_event *event)
{
    return read(sandbox->event_fds[0], event, sizeof(*event)) == (ssize_t)sizeof(*event);
}

static struct sandbox_usage usage(struct sandbox *sandbox, unsigned wanted)
{
    (void)wanted;
    return fake_of(sandbox)->usage;
}

static int set_limits(struct sandbox *sandbox, const struct limits *limits, struct error *err)
{
    if (fake_of(sandbox)->refuses_limits)
        return fail(err, ERROR_SYSTEM, "the limits cannot be set");
    fake_of(sandbox)->limits = *limits;
    sandbox->memory_limit = limits->value[LIMIT_MEMORY];
    return 0;
}

static int note_run(struct sandbox *sandbox, const char *run_id, bool is_open, struct error *err)
{
    (void)sandbox, (void)run_id, (void)is_open, (void)err;
    return 0;
}

static void set_mode(struct sandbox *sandbox, enum sandbox_mode mode)
{
    fake_of(sandbox)->modes_seen |= 1U << mode;
}

static void kill_processes(struct sandbox *sandbox)
{
    fake_of(sandbox)->is_killed = true;
}

static void destroy(struct sandbox *sandbox, enum teardown teardown)
{
    (void)teardown;
    close_fd(&sandbox->event_fds[0]);
}

static const struct sandbox_operations operations = {
    .create = create,
    .check_isolation = check_isolation,
    .take_event = take_event,
    .usage = usage,
    .set_limits = set_limits,
    .note_run = note_run,
    .kill = kill_processes,
    .destroy = destroy,
    .set_mode = set_mode,
};

void fake_sandbox_open(struct fake_sandbox *fake, enum sandbox_use use)
{
    static const struct backend backend = {.name = "fake", .operations = &operations};
    struct error err;
    signal(SIGPIPE, SIG_IGN);
    *fake = (struct fake_sandbox){.class = {.name = "fake", .backend = &backend, .start_timeout_ms = 100000}};
    struct sandbox_request request = {.class = &fake->class, .use = use, .secrets = &fake->secrets};
    if (supervisor_open(&fake->supervisor, &request, &err) < 0)
        abort();
    fake_sandbox_send_event(fake, (struct sandbox_event){SANDBOX_READY});
}

void fake_sandbox_send_event(const struct fake_sandbox *fake, struct sandbox_event event)
{
    if (write_all(fake->events, &event, sizeof(event)) < 0)
        abort();
}

void fake_sandbox_close(struct fake_sandbox *fake)
{
    supervisor_close(&fake->supervisor, TEARDOWN_WAIT);
    close_fd(&fake->init_input);
    close_fd(&fake->init_output);
    close_fd(&fake->events);
    arena_free(&fake->secrets.mask_arena);
}

struct job_request fake_job_request(const char *const *argv, struct result *result)
{
    static const struct buffer filter = {"no filter", 8};
    result_begin(result);
    return (struct job_request){
        .limits.value = {[LIMIT_MEMORY] = 64 << 20, [LIMIT_DISK] = 8 << 20, [LIMIT_CPUS] = 1000, [LIMIT_PIDS] = 16},
        .process = {.argv = names_of(argv), .timeout_ms = 100000, .output_bytes = 4 << 20},
        .filter = &filter,
        .io = {.input = -1,
               .output = {-1, -1},
               .copies = {-1, -1},
               .cancel = -1,
               .caller = -1,
               .files = {.dir = -1, .in_result = true}},
        .result = result,
    };
}
