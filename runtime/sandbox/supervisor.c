#include "runtime/sandbox/supervisor.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/sandbox/exchange.h"
#include "runtime/sandbox/job_input.h"
#include "runtime/sandbox/job_output.h"
#include "runtime/sandbox/meter.h"
#include "runtime/sandbox/nonblocking_output.h"
#include "runtime/sandbox/room.h"
#include "runtime/sandbox/upload.h"

#define TICK (100 * MILLISECOND)
#define STOP_GRACE (5 * SECOND)
#define STOP_GRACE_FOR_EACH_TASK (10 * MILLISECOND)

enum {
    /* `runtier run ... | head -1` may close the pipe just before the job ends by itself. */
    CALLER_GONE_TICKS = 10,
    /* What the init gets beyond the job's limits, to end the job and send its files. */
    CLEANUP_MEMORY_BYTES = 32 << 20,
    CLEANUP_MILLICPUS = 1000,
    FEW_FILES = 8,
};

enum phase { PHASE_LOADING, PHASE_RUNNING, PHASE_COLLECTING, PHASE_DONE };

/* Why the host is ending the job. A later reason outranks an earlier one. */
enum stop { STOP_NONE, STOP_TIMEOUT, STOP_CANCEL, STOP_MEMORY };

struct job {
    struct sandbox *sandbox;
    const struct plan *plan;
    const struct job_io *io;
    struct result *result;
    struct meter meter;

    enum phase phase;
    int64_t deadline, next_tick;
    struct buffer outgoing;
    struct upload upload;
    bool uploaded, has_written;
    struct collector collector;
    struct job_input input;
    struct job_output output;
    struct error not_stored;
    unsigned caller_gone_ticks, ticks_since_end;

    enum stop stop;
    bool ended;
    struct wire_exit exit;
};

static void relax_limits(struct job *job)
{
    struct error ignored;
    struct host_limits limits = job->sandbox->limits;
    limits.millicpus = MAX(limits.millicpus, CLEANUP_MILLICPUS);
    limits.memory_bytes += job->ended ? CLEANUP_MEMORY_BYTES : 0;
    sandbox_set_host_limits(job->sandbox, limits, &ignored);
}

static void stop_job(struct job *job, enum stop reason)
{
    if (job->stop == STOP_NONE && job->phase == PHASE_RUNNING) {
        frame_append_empty(&job->outgoing, FRAME_KILL);
        job->deadline =
            clock_now() + STOP_GRACE + (int64_t)cgroup_tasks_now(&job->sandbox->cgroup) * STOP_GRACE_FOR_EACH_TASK;
        relax_limits(job);
    }
    job->stop = MAX(job->stop, reason);
}

/* The init must get the CPU to end the job. Busy stubs would be ahead of it, and use up the quota that it shares. */
static void hasten_stop(struct job *job)
{
    struct error ignored;
    struct sandbox *sandbox = job->sandbox;
    uint64_t every_cpu = 1000 * (uint64_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
    if (stubs_demote(&sandbox->stubs, &sandbox->cgroup))
        sandbox_set_host_limits(sandbox, (struct host_limits){.millicpus = every_cpu}, &ignored);
}

/* Moving files may be slow, but not slower than 1 MiB or 100 files a second. */
static int64_t transfer_deadline(const struct job *job, uint64_t bytes, size_t files)
{
    return clock_now() + (int64_t)(job->sandbox->class->start_timeout_ms + bytes / 1024 + files * 10) * MILLISECOND;
}

static int start_job(struct job *job, struct error *err)
{
    struct wire_start start = describe_start(job->plan, job->sandbox->class);
    start.python = job->io->python;
    if (sandbox_limit(job->sandbox, &job->plan->sandbox.limits, err) < 0)
        return -1;
    job->sandbox->has_begun_a_job = true;
    frame_append(&job->outgoing, FRAME_START, &start, sizeof(start), NULL, 0);
    meter_start_clock(&job->meter);
    job->deadline = job->meter.started + (int64_t)job->plan->sandbox.limits.value[LIMIT_TIMEOUT] * MILLISECOND;
    job->phase = PHASE_RUNNING;
    job_output_notify(&job->output);
    /* A session's job that was cancelled while it was loading. */
    if (job->stop == STOP_CANCEL) {
        job->stop = STOP_NONE;
        stop_job(job, STOP_CANCEL);
    }
    return 0;
}

static void take_output(struct job *job, int stream, const struct frame *frame)
{
    if (job_output_take(&job->output, stream, frame) < 0)
        stop_job(job, STOP_CANCEL);
}

/* A slow reader slows the job, as it would any command, until the job has to stop. */
static bool is_held_up(const struct job *job)
{
    return job->phase == PHASE_RUNNING && job->stop == STOP_NONE &&
           (job_output_waits_for_reader(&job->output, 0) || job_output_waits_for_reader(&job->output, 1) ||
            egress_is_backed_up(&job->sandbox->egress));
}

static void close_account(struct job *job)
{
    job->sandbox->oom_noticed |= job->exit.flags & EXIT_SAW_OOM_KILL;
    job->result->state_lost = job->exit.flags & EXIT_LOST_VARIABLES;
    if (sandbox_ran_out_of_memory(job->sandbox))
        job->stop = STOP_MEMORY;
    meter_read(&job->meter, &job->exit, job->plan->sandbox.limits.value[LIMIT_MEMORY], &job->result->usage);
    take_output(job, 0, NULL);
    take_output(job, 1, NULL);
}

static bool exit_is_plausible(const struct wire_exit *exit)
{
    if (exit->ending == ENDED_SIGNALED)
        return exit->value > 0 && exit->value < NSIG;
    return exit->ending < ENDED_END && exit->value <= 255;
}

static int take_exit(struct job *job, const struct frame *frame, struct error *err)
{
    frame_head(frame, &job->exit, sizeof(job->exit));
    if (!exit_is_plausible(&job->exit))
        return sandbox_violation(job->sandbox, err);
    job->ended = true;
    job->phase = PHASE_DONE;
    close_account(job);
    if (job->plan->process.collect.count == 0 || job->stop == STOP_CANCEL)
        return 0;
    relax_limits(job);
    collector_begin(&job->collector, job->plan, &job->io->files, &job->sandbox->secrets->mask, job->result,
                    &job->outgoing);
    job->deadline = transfer_deadline(job, job->plan->sandbox.limits.value[LIMIT_DISK], COLLECT_FILES_MAX);
    job->phase = PHASE_COLLECTING;
    return 0;
}

static int take_running_frame(struct job *job, const struct frame *frame, struct error *err)
{
    switch (frame->kind) {
    case FRAME_STDOUT:
    case FRAME_STDERR:
        take_output(job, frame->kind == FRAME_STDERR, frame);
        return 0;
    case FRAME_STDIN_ACK:
        return job_input_acknowledge(&job->input, frame) < 0 ? sandbox_violation(job->sandbox, err) : 0;
    case FRAME_TUNNEL:
        egress_take_frame(&job->sandbox->egress, frame);
        return 0;
    case FRAME_EXIT:
        return take_exit(job, frame, err);
    default:
        return sandbox_violation(job->sandbox, err);
    }
}

static int take_frame(struct job *job, const struct frame *frame, struct error *err)
{
    if (frame->kind == FRAME_FAILED)
        return fail(err, ERROR_SANDBOX_FAILED, "inside the sandbox: %.*s", (int)MIN(frame->length, 1024),
                    frame->payload);
    if (frame->kind == FRAME_NOT_STORED && job->phase != PHASE_COLLECTING) {
        error_set(&job->not_stored, ERROR_CONFLICT, "files: %.*s", (int)frame->length, frame->payload);
        job->phase = PHASE_DONE;
        return 0;
    }
    if (job->phase == PHASE_LOADING)
        return frame->kind == FRAME_READY && job->uploaded ? start_job(job, err) : sandbox_violation(job->sandbox, err);
    if (job->phase == PHASE_RUNNING)
        return take_running_frame(job, frame, err);
    int outcome = collector_take(&job->collector, frame);
    if (outcome > 0)
        job->phase = PHASE_DONE;
    return outcome < 0 ? sandbox_violation(job->sandbox, err) : 0;
}

static int take_frames(struct job *job, struct error *err)
{
    while (job->phase != PHASE_DONE && !is_held_up(job)) {
        struct frame frame;
        int found = frame_next(&job->sandbox->reader, &frame);
        if (found <= 0)
            return found < 0 ? sandbox_violation(job->sandbox, err) : 0;
        if (take_frame(job, &frame, err) < 0)
            return -1;
    }
    return 0;
}

static int fill_outgoing(struct job *job, struct error *err)
{
    while (!job->uploaded && job->outgoing.length < FRAME_CHUNK_BYTES) {
        int more = upload_more(&job->upload, &job->outgoing, err);
        if (more < 0)
            return -1;
        job->uploaded = more == 0;
        /* A few small files take no time worth keeping out of the job's, and waiting for them costs a round trip. */
        bool at_once = job->sandbox->was_waiting && job->plan->process.file_count <= FEW_FILES && !job->has_written;
        if (job->uploaded && !at_once)
            frame_append_empty(&job->outgoing, FRAME_SYNC);
        else if (job->uploaded && start_job(job, err) < 0)
            return -1;
    }
    if (job->phase == PHASE_RUNNING)
        job_input_send_given(&job->input, &job->outgoing);
    return 0;
}

static void write_outgoing(struct job *job)
{
    ssize_t written = write(job->sandbox->to_init, job->outgoing.data, job->outgoing.length);
    job->has_written = true;
    if (written > 0)
        buffer_drop_front(&job->outgoing, (size_t)written);
    else if (errno == EPIPE)
        close_fd(&job->sandbox->to_init); /* Its last words are still to be read. */
}

static int check_clocks(struct job *job, struct error *err)
{
    int64_t now = clock_now();
    if (now >= job->next_tick) {
        job->next_tick = now + TICK;
        meter_sample(&job->meter);
        sandbox_show_use(job->sandbox);
        if (job->phase == PHASE_RUNNING && job->stop != STOP_NONE)
            hasten_stop(job);
        /* The host's kernel kills one process and gVisor loses them all. Ending the job makes that the same. */
        if (job->phase == PHASE_RUNNING && sandbox_ran_out_of_memory(job->sandbox))
            stop_job(job, STOP_MEMORY);
        /* A shim may keep the channel open after its sandbox has died. The wait for a tick lets last words through. */
        sandbox_read_notices(job->sandbox);
        if (job->sandbox->end_noticed && ++job->ticks_since_end > 1)
            return sandbox_fail(job->sandbox, "the sandbox ended unexpectedly", err);
        if (job->phase == PHASE_RUNNING && nonblocking_output_is_closed(job->io->caller) &&
            ++job->caller_gone_ticks >= CALLER_GONE_TICKS)
            stop_job(job, STOP_CANCEL);
    }
    if (now < job->deadline)
        return 0;
    if (job->phase != PHASE_RUNNING || job->stop != STOP_NONE)
        return sandbox_fail(job->sandbox, "the sandbox stopped answering", err);
    stop_job(job, STOP_TIMEOUT);
    return 0;
}

static int wait_and_handle(struct job *job, struct error *err)
{
    struct sandbox *sandbox = job->sandbox;
    enum { CANCEL, FROM_INIT, TO_INIT, INPUT, DIAGNOSTICS, BROKER, WATCHER, OUTPUT };
    /* Only a running job can be stopped without ending its sandbox. */
    bool cancel_can_wait = job->phase == PHASE_RUNNING || sandbox->lasts;
    struct pollfd watched[] = {
        [CANCEL] = {job->stop >= STOP_CANCEL && cancel_can_wait ? -1 : job->io->cancel, POLLIN, 0},
        [FROM_INIT] = {is_held_up(job) ? -1 : sandbox->from_init, POLLIN, 0},
        [TO_INIT] = {job->outgoing.length ? sandbox->to_init : -1, POLLOUT, 0},
        [INPUT] = {job->phase == PHASE_RUNNING ? job_input_to_watch(&job->input, &job->outgoing) : -1, POLLIN, 0},
        [DIAGNOSTICS] = {sandbox->diagnostics, POLLIN, 0},
        [BROKER] =
            job->phase == PHASE_RUNNING ? egress_watch(&sandbox->egress, &job->outgoing) : (struct pollfd){.fd = -1},
        [WATCHER] = {job->output.watcher_is_behind ? job->io->watcher.fd : -1, POLLOUT, 0},
        [OUTPUT] = {job_output_waits_for_reader(&job->output, 0) ? job->io->output[0] : -1, POLLOUT, 0},
        [OUTPUT + 1] = {job_output_waits_for_reader(&job->output, 1) ? job->io->output[1] : -1, POLLOUT, 0},
    };
    if (poll(watched, COUNT_OF(watched), clock_ms_until(MIN(job->deadline, job->next_tick))) <= 0)
        return 0;
    if (watched[CANCEL].revents) {
        stop_job(job, STOP_CANCEL);
        if (!cancel_can_wait)
            return fail(err, ERROR_CANCELLED, "cancelled");
    }
    if (watched[INPUT].revents)
        job_input_send_callers(&job->input, &job->outgoing);
    if (watched[BROKER].revents)
        egress_handle(&sandbox->egress, watched[BROKER].revents, &job->outgoing);
    if (watched[TO_INIT].revents)
        write_outgoing(job);
    if (watched[WATCHER].revents)
        job_output_notify(&job->output);
    if (watched[DIAGNOSTICS].revents)
        sandbox_read_diagnostics(sandbox);
    for (int stream = 0; stream < 2; stream++)
        if (watched[OUTPUT + stream].revents && job_output_push(&job->output, stream) < 0)
            stop_job(job, STOP_CANCEL);
    if (watched[FROM_INIT].revents && frame_reader_fill(&sandbox->reader, sandbox->from_init) == 0)
        return sandbox_fail(sandbox, "the sandbox ended unexpectedly", err);
    return 0;
}

static int drive(struct job *job, struct error *err)
{
    struct sandbox *sandbox = job->sandbox;
    /* The CPU quota comes with the job's start, so that it does not slow the files' arrival. */
    struct limits loading = job->plan->sandbox.limits;
    loading.value[LIMIT_CPUS] = 0;
    if (sandbox_limit(sandbox, &loading, err) < 0)
        return -1;
    /* What a session showed last was the use of its last job. */
    if (sandbox->limit_files.used_bytes)
        sandbox_show_use(sandbox);
    meter_begin(&job->meter, sandbox);
    if (sandbox->lasts && sandbox_check_room(sandbox, job->plan, &job->not_stored) < 0) {
        buffer_truncate(&job->outgoing, 0);
        return 0;
    }
    job->deadline = transfer_deadline(job, plan_file_bytes(&job->plan->process), job->plan->process.file_count);
    job->next_tick = clock_now() + TICK;

    for (;;) {
        if (check_clocks(job, err) < 0 || take_frames(job, err) < 0)
            return -1;
        if (job->phase == PHASE_DONE)
            return 0;
        if (fill_outgoing(job, err) < 0 || wait_and_handle(job, err) < 0)
            return -1;
    }
}

static const char *exec_failure_fix(int cause)
{
    switch (cause) {
    case ENOENT:
        return "check its name and that the image has it, and any interpreter on its #! line";
    case EACCES:
        return "it must be a file marked executable";
    case ENOEXEC:
        return "a script needs a #! line";
    case EAGAIN:
        return "limits.pids is used up, as by the threads of kept variables; end those in a Python job";
    default:
        return "check that the role's seccomp profile allows execve";
    }
}

static void describe_exec_failure(const struct plan *plan, int cause, struct error *err)
{
    const char *command = plan->process.argv.items[0], *fix = exec_failure_fix(cause);
    error_set(err, cause == ENOENT ? ERROR_COMMAND_NOT_FOUND : ERROR_NOT_EXECUTABLE, "cannot run \"%.300s\": %s; %s",
              command, cause == ENOENT ? "command not found" : strerror(cause), fix);
}

/* `failure` is NULL if the conversation with the init went well to its end. */
static void give_verdict(const struct job *job, const struct error *failure)
{
    struct result *result = job->result;
    if (job->stop == STOP_MEMORY) {
        result->status = STATUS_OUT_OF_MEMORY;
    } else if (job->not_stored.code != ERROR_NONE) {
        result_fail(result, &job->not_stored);
    } else if (job->output.lost.code != ERROR_NONE) {
        result_fail(result, &job->output.lost);
    } else if (job->stop == STOP_CANCEL) {
        result->status = STATUS_CANCELLED;
    } else if (failure && (job->ended || job->stop == STOP_NONE)) {
        result_fail(result, failure);
    } else if (job->ended && job->exit.ending == ENDED_EXITED) {
        result->status = STATUS_EXITED;
        result->exit_code = (int)job->exit.value;
    } else if (job->ended && job->exit.ending == ENDED_SIGNALED) {
        result->status = STATUS_SIGNALED;
        result->signal = (int)job->exit.value;
    } else if (job->ended && job->exit.ending == ENDED_EXEC_FAILED) {
        describe_exec_failure(job->plan, (int)job->exit.value, &result->error);
        result->status = STATUS_EXEC_FAILED;
    } else {
        result->status =
            job->stop == STOP_TIMEOUT || job->exit.ending == ENDED_DEADLINE ? STATUS_TIMEOUT : STATUS_CANCELLED;
    }
}

/* These verdicts outrank the sandbox's failure, and an empty list of files would say that the job had made none. */
static void note_lost_files(const struct job *job)
{
    struct result *result = job->result;
    if (job->plan->process.collect.count && job->phase != PHASE_DONE &&
        (result->status == STATUS_TIMEOUT || result->status == STATUS_OUT_OF_MEMORY))
        error_set(&result->error, ERROR_DELIVERY_FAILED,
                  "the sandbox ended with the job, so the files to collect were lost");
}

void supervise(struct sandbox *sandbox, const struct plan *plan, const struct buffer *filter, const struct job_io *io,
               struct result *result)
{
    struct job job = {sandbox, plan, io, result, .collector = {.parent = -1, .fd = -1}};
    result->streams[0].cap.limit = result->streams[1].cap.limit = plan->sandbox.limits.value[LIMIT_OUTPUT];
    job.input = (struct job_input){plan->process.input, io->input};
    job.output = (struct job_output){io, result->streams};
    job.output.masks[0].mask = job.output.masks[1].mask = &sandbox->secrets->mask;
    upload_begin(&job.upload, plan, filter, &job.outgoing);
    upload_secrets(plan, sandbox->secrets, &job.outgoing);
    egress_begin_job(&sandbox->egress, plan, sandbox->secrets, &job.outgoing);

    struct error err, undelivered;
    bool failed = drive(&job, &err) < 0;
    egress_end_job(&sandbox->egress, sandbox->secrets, !failed, result);
    /* The next job must not begin in the middle of a frame. */
    if (!failed && sandbox->lasts) {
        struct exchange exchange = exchange_begin(sandbox, -1);
        failed = exchange_send(&exchange, &job.outgoing, &err) < 0;
    }
    if (failed)
        sandbox_kill(sandbox);
    stubs_restore(&sandbox->stubs, &sandbox->cgroup);
    if (!job.ended)
        close_account(&job);
    give_verdict(&job, failed ? &err : NULL);
    note_lost_files(&job);
    if (collector_end(&job.collector, &undelivered) < 0 && !failed && result->status != STATUS_OUT_OF_MEMORY) {
        error_prefix(&undelivered, undelivered.code,
                     "the job ended (%s, exit code %d), but its files did not all arrive", status_name(result->status),
                     result_exit_code(result));
        result_fail(result, &undelivered);
    }
    upload_end(&job.upload);
    buffer_free(&job.outgoing);
}
