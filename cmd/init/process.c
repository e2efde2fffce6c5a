#include "cmd/init/process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cmd/init/code.h"
#include "cmd/init/file_writer.h"
#include "cmd/init/network.h"
#include "cmd/init/proc_cache.h"
#include "cmd/init/resources.h"
#include "cmd/init/session_interpreter.h"
#include "cmd/init/warm_interpreter.h"
#include "runtime/base/files.h"

#define OOM_CHECK_INTERVAL (100 * MILLISECOND)
/* How long the job's last bytes get to leave through the network. */
#define NETWORK_GRACE (3 * SECOND)

enum phase { PHASE_LOADING, PHASE_RUNNING, PHASE_KILLING, PHASE_DRAINING };

struct process {
    struct operation operation;
    uint32_t channel;
    enum phase phase;
    bool is_reset; /* so the host takes no output or verdict */
    struct command command;
    struct code code;
    struct file_writer files;

    struct child main; /* unused if the job runs in the session's interpreter */
    job_mark mark;
    int pipes[3]; /* the init's ends, by the job's descriptor numbers */
    struct buffer input;
    bool input_has_ended;

    int64_t started, deadline, next_oom_check;
    uint64_t earlier_oom_kills;
    unsigned earlier_stop_requests;
    struct wire_exit exit;
};

static void process_free(struct process *process)
{
    operation_finish(&process->operation);
    for (int stream = 0; stream < 3; stream++)
        close_fd(&process->pipes[stream]);
    child_forget(&process->main);
    spawn_take_failure(&process->main);
    file_writer_free(&process->files);
    code_remove(&process->code);
    buffer_free(&process->input);
    arena_free(&process->command.arena);
    free(process);
}

static void refuse(struct process *process, int cause, const char *reason)
{
    link_close(&init.link, process->channel, cause, reason);
    process_free(process);
}

/* Kata does not tell the host that its guest has killed a process for memory, so the init watches for that. */
static uint64_t count_guest_oom_kills(const struct process *process)
{
    AUTO_BUFFER struct buffer counters = {0};
    struct error ignored;
    if (process->command.start.kernel == KERNEL_GUEST)
        read_file(AT_FDCWD, "/proc/vmstat", 1 << 20, &counters, &ignored);
    const char *line = strstr(buffer_text(&counters), "\noom_kill ");
    return line ? strtoull(line + strlen("\noom_kill "), NULL, 10) : 0;
}

/* A shim may rewrite the mounts that it is given. */
static void check_disk_limit(uint64_t disk)
{
    static const char *const places[] = {SANDBOX_WORKSPACE, SANDBOX_HOME, "/tmp", "/dev/shm"};
    for (size_t i = 0; disk && i < COUNT_OF(places); i++) {
        struct statfs size;
        if (statfs(places[i], &size) < 0 || size.f_blocks == 0 || (size.f_blocks - 1) * (uint64_t)size.f_bsize >= disk)
            init_fail("the runtime has not kept the disk limit on %s, so no job can run on this class", places[i]);
    }
}

/* The first ending counts. */
static void end_job(struct process *process, enum job_ending ending, int value)
{
    if (process->phase != PHASE_RUNNING)
        return;
    process->phase = PHASE_KILLING;
    process->exit.ending = (uint16_t)ending;
    process->exit.value = (uint32_t)value;
    process->exit.wall_ns = (uint64_t)(clock_now() - process->started);
    close_fd(&process->pipes[0]);
}

static bool runs_in_session_interpreter(const struct process *process)
{
    return process->command.start.interpreter == INTERPRETER_SESSION;
}

static void start_main_process(struct process *process)
{
    struct command *command = &process->command;
    int job_ends[3];
    if (command->start.interpreter == INTERPRETER_WARM &&
        warm_interpreter_release(command, &process->main, process->pipes))
        return;
    resources_show(&command->start, 0);
    struct spawn spawn = {.command = command, .stdio = job_ends, .mark = process->mark};
    if (spawn_make_pipes(process->pipes, job_ends) < 0)
        end_job(process, ENDED_EXEC_FAILED, errno);
    else if (runs_in_session_interpreter(process))
        session_interpreter_run(&spawn);
    else
        spawn_child(&process->main, &spawn);
    for (int stream = 0; stream < 3; stream++)
        close_fd(&job_ends[stream]);
}

static void start(struct process *process)
{
    const struct wire_start *settings = &process->command.start;
    check_disk_limit(settings->disk_to_check);
    code_prepare(&process->code, &process->command);
    process->exit.flags = session_interpreter_stop_guarding() ? 0 : EXIT_LOST_VARIABLES;
    children_take_peak();
    process->mark = settings->shares_sandbox ? children_new_mark() : NO_MARK;
    process->earlier_oom_kills = count_guest_oom_kills(process);
    process->earlier_stop_requests = children_stop_requests();
    process->phase = PHASE_RUNNING;
    process->started = clock_now();
    process->deadline = process->started + (int64_t)settings->timeout_ms * MILLISECOND;
    process->next_oom_check = process->started + OOM_CHECK_INTERVAL;
    start_main_process(process);
    proc_cache_begin(settings);
}

static void take_loading_frame(struct process *process, const struct frame *frame)
{
    command_take_frame(&process->command, frame);
    file_writer_take_frame(&process->files, frame);
    link_acknowledge(&init.link, process->channel, 0);
    if (frame->kind == FRAME_RESET)
        refuse(process, ECANCELED, NULL);
    else if (frame->kind == FRAME_START && process->files.cause)
        refuse(process, process->files.cause, process->files.fault);
    else if (frame->kind == FRAME_START)
        start(process);
}

static bool take_frame(struct operation *operation, const struct frame *frame)
{
    struct process *process = OWNER_OF(operation, struct process, operation);
    if (process->phase == PHASE_LOADING) {
        take_loading_frame(process, frame);
        return true;
    }
    if (frame->kind == FRAME_DATA)
        buffer_append(&process->input, frame->body, frame->length);
    process->input_has_ended |= frame->kind == FRAME_END;
    process->is_reset |= frame->kind == FRAME_RESET;
    if (frame->kind == FRAME_KILL || frame->kind == FRAME_RESET)
        end_job(process, ENDED_KILLED, 0);
    return true;
}

static void feed_input(struct process *process)
{
    struct buffer *input = &process->input;
    ssize_t written = input->length && process->pipes[0] >= 0 ? write(process->pipes[0], input->data, input->length) : 0;
    if (written > 0) {
        buffer_drop_front(input, (size_t)written);
        link_acknowledge(&init.link, process->channel, input->length);
    }
    if ((written < 0 && errno == EPIPE) || (process->input_has_ended && input->length == 0))
        close_fd(&process->pipes[0]);
    operation_watch(&process->operation, 0, input->length ? process->pipes[0] : -1, POLLOUT);
}

/* Returns false if the pipe had nothing. */
static bool forward_output(struct process *process, int stream)
{
    static char chunk[FRAME_CHUNK_BYTES];
    ssize_t got = read(process->pipes[stream], chunk, sizeof(chunk));
    if (got == 0)
        close_fd(&process->pipes[stream]);
    if (got > 0)
        link_send(&init.link, (struct frame){stream == STDOUT_FILENO ? FRAME_DATA : FRAME_STDERR, process->channel,
                                             .body = chunk, .length = (size_t)got});
    return got > 0;
}

static void carry_output(struct process *process, const short ready[WATCHED_MAX])
{
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        if (ready[stream] == POLLHUP)
            close_fd(&process->pipes[stream]);
        else if (ready[stream] && link_has_window(&init.link, process->channel))
            forward_output(process, stream);
    }
    for (size_t stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
        if (link_wants_data(&init.link, process->channel))
            operation_watch(&process->operation, stream, process->pipes[stream], POLLIN);
}

static void take_exit_of(struct process *process, struct child *child)
{
    int cause = spawn_take_failure(child), status = child->wait_status;
    process->exit.peak_resident_bytes = child->peak_resident_bytes;
    if (cause)
        end_job(process, ENDED_EXEC_FAILED, cause);
    else if (WIFEXITED(status))
        end_job(process, ENDED_EXITED, WEXITSTATUS(status));
    else
        end_job(process, ENDED_SIGNALED, WTERMSIG(status));
}

static void check_for_ending(struct process *process)
{
    struct child *main = runs_in_session_interpreter(process) ? session_interpreter_child() : &process->main;
    int exit_code = runs_in_session_interpreter(process) ? session_interpreter_exit_code() : -1;
    int64_t now = clock_now();
    if (exit_code >= 0)
        end_job(process, ENDED_EXITED, exit_code);
    if (main->has_exited)
        take_exit_of(process, main);
    if (now >= process->deadline)
        end_job(process, ENDED_DEADLINE, 0);
    if (children_stop_requests() != process->earlier_stop_requests)
        end_job(process, ENDED_KILLED, 0);
    operation_wake_at(&process->operation, MIN(process->deadline, proc_cache_tend()));
    if (process->command.start.kernel != KERNEL_GUEST)
        return;
    if (now >= process->next_oom_check) {
        if (count_guest_oom_kills(process) > process->earlier_oom_kills)
            end_job(process, ENDED_KILLED, 0);
        process->next_oom_check = now + OOM_CHECK_INTERVAL;
    }
    operation_wake_at(&process->operation, process->next_oom_check);
}

static void kill_processes(struct process *process)
{
    pid_t spared = session_interpreter_pause();
    if (!children_kill(process->mark, spared) || process->main.pid || !session_interpreter_is_paused()) {
        operation_wake_at(&process->operation, clock_now() + MILLISECOND);
        return;
    }
    process->exit.flags |= session_interpreter_start_guarding() ? 0 : EXIT_LOST_VARIABLES;
    if (count_guest_oom_kills(process) > process->earlier_oom_kills)
        process->exit.flags |= EXIT_SAW_OOM_KILL;
    if (process->mark == NO_MARK)
        process->exit.peak_resident_bytes = children_take_peak();
    process->phase = PHASE_DRAINING;
    process->deadline = clock_now() + NETWORK_GRACE;
}

/* Returns true once all that the job wrote has been sent. The host's acknowledgements bring the loop back here. */
static bool drain(struct process *process)
{
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        while (process->pipes[stream] >= 0) {
            if (!link_wants_data(&init.link, process->channel))
                return false;
            if (!forward_output(process, stream))
                close_fd(&process->pipes[stream]);
        }
    }
    if (clock_now() >= process->deadline || !network_has_unsent())
        return true;
    operation_wake_at(&process->operation, clock_now() + MILLISECOND);
    return false;
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    struct process *process = OWNER_OF(operation, struct process, operation);
    if (process->phase == PHASE_RUNNING)
        check_for_ending(process);
    if (process->phase == PHASE_RUNNING) {
        feed_input(process);
        carry_output(process, ready);
    }
    if (process->phase == PHASE_KILLING)
        kill_processes(process);
    if (process->phase != PHASE_DRAINING)
        return;
    if (process->is_reset) {
        refuse(process, ECANCELED, NULL);
    } else if (drain(process)) {
        link_send(&init.link, (struct frame){FRAME_EXIT, process->channel, &process->exit});
        process_free(process);
    }
}

struct operation *process_open(uint32_t channel)
{
    struct process *process = xcalloc(1, sizeof(*process));
    *process = (struct process){.operation = {advance, take_frame}, .channel = channel, .pipes = {-1, -1, -1}};
    process->files = file_writer_make(&process->code);
    return &process->operation;
}
