#include "cmd/init/process_stdio.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#include "cmd/init/spawn.h"
#include "runtime/base/files.h"

#define LINE_CHECK_INTERVAL (50 * MILLISECOND)

/* The most that a job can make a pipe hold. */
enum { PIPE_BYTES_MAX = 1 << 20 };

static char chunk[FRAME_CHUNK_BYTES];

struct process_stdio process_stdio_make(uint32_t channel)
{
    return (struct process_stdio){
        .channel = channel, .fds = {-1, -1, -1}, .terminal = TERMINAL_CLOSED, .last_typed = '\n'};
}

int process_stdio_open(struct process_stdio *stdio, const struct command *command, int job_ends[3])
{
    const struct wire_start *start = &command->start;
    if (!start->terminal.columns)
        return spawn_make_pipes(command->account, stdio->fds, job_ends);
    AUTO_CLOSE int job_end = terminal_open(&stdio->terminal, start->terminal, start->kernel, command->account);
    bool is_open = job_end >= 0;
    for (int stream = 0; stream < 3; stream++) {
        job_ends[stream] = is_open ? fcntl(job_end, F_DUPFD_CLOEXEC, 0) : -1;
        stdio->fds[stream] =
            is_open && stream != STDERR_FILENO ? fcntl(stdio->terminal.master, F_DUPFD_CLOEXEC, 0) : -1;
        is_open = job_ends[stream] >= 0 && (stream == STDERR_FILENO || stdio->fds[stream] >= 0);
    }
    return is_open ? 0 : -1;
}

void process_stdio_take_frame(struct process_stdio *stdio, const struct frame *frame)
{
    bool is_terminal = stdio->terminal.master >= 0;
    stdio->input_has_ended |= frame->kind == FRAME_END;
    if (frame->kind == FRAME_DATA && !is_terminal) {
        buffer_append(&stdio->input, frame->body, frame->length);
    } else if (frame->kind == FRAME_DATA && frame->length) {
        terminal_type(&stdio->terminal, frame->body, frame->length, &stdio->input, &stdio->echo);
        buffer_truncate(&stdio->echo, MIN(stdio->echo.length, sizeof(chunk)));
        stdio->last_typed = frame->body[frame->length - 1];
    } else if (frame->kind == FRAME_END && is_terminal) {
        terminal_end_input(&stdio->terminal, stdio->last_typed, &stdio->input);
    } else if (frame->kind == FRAME_RESIZE && is_terminal) {
        terminal_resize(&stdio->terminal, FRAME_HEAD(frame, struct terminal_size));
    }
}

static void feed_input(struct process_stdio *stdio)
{
    struct buffer *input = &stdio->input;
    ssize_t written = input->length && stdio->fds[0] >= 0 ? write(stdio->fds[0], input->data, input->length) : 0;
    if (written > 0)
        buffer_drop_front(input, (size_t)written);
    link_acknowledge(&init.link, stdio->channel, input->length);
    if ((written < 0 && errno != EAGAIN && errno != EINTR) || (stdio->input_has_ended && input->length == 0))
        close_fd(&stdio->fds[0]);
}

/* A terminal that no process has open any more fails with EIO where a pipe would end. */
static size_t read_output(struct process_stdio *stdio, int stream)
{
    ssize_t got = read(stdio->fds[stream], chunk, sizeof(chunk));
    if (got == 0 || (got < 0 && errno == EIO))
        close_fd(&stdio->fds[stream]);
    return (size_t)MAX(got, 0);
}

static size_t forward_output(struct process_stdio *stdio, int stream)
{
    size_t got = read_output(stdio, stream);
    enum frame_kind kind = stream == STDOUT_FILENO ? FRAME_DATA : FRAME_STDERR;
    if (got)
        link_send(&init.link, (struct frame){kind, stdio->channel, .body = chunk, .length = got});
    return got;
}

static void watch_output(struct process_stdio *stdio, struct operation *operation)
{
    operation_watch(operation, STDOUT_FILENO, stdio->fds[STDOUT_FILENO], POLLIN);
    operation_watch(operation, STDERR_FILENO, stdio->fds[STDERR_FILENO], POLLIN);
}

void process_stdio_carry(struct process_stdio *stdio, struct operation *operation, const short ready[WATCHED_MAX])
{
    if (terminal_check_line(&stdio->terminal, &stdio->input))
        operation_wake_at(operation, clock_now() + LINE_CHECK_INTERVAL);
    feed_input(stdio);
    if (stdio->echo.length && link_has_window(&init.link, stdio->channel)) {
        link_send(&init.link,
                  (struct frame){FRAME_DATA, stdio->channel, .body = stdio->echo.data, .length = stdio->echo.length});
        buffer_truncate(&stdio->echo, 0);
    }
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        /* That saves a read, which on gVisor is slow. */
        if (ready[stream] == POLLHUP && stdio->terminal.master < 0)
            close_fd(&stdio->fds[stream]);
        else if (ready[stream] && link_has_window(&init.link, stdio->channel))
            forward_output(stdio, stream);
    }
    operation_watch(operation, STDIN_FILENO, stdio->input.length ? stdio->fds[STDIN_FILENO] : -1, POLLOUT);
    if (link_wants_data(&init.link, stdio->channel))
        watch_output(stdio, operation);
}

void process_stdio_end(struct process_stdio *stdio)
{
    close_fd(&stdio->fds[STDIN_FILENO]);
    close_fd(&stdio->terminal.helper[0]);
    buffer_free(&stdio->input);
    stdio->left_to_drain[STDOUT_FILENO] = stdio->left_to_drain[STDERR_FILENO] = PIPE_BYTES_MAX;
}

bool process_stdio_drain(struct process_stdio *stdio)
{
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        uint64_t *left = &stdio->left_to_drain[stream];
        while (stdio->fds[stream] >= 0 && *left) {
            if (!link_wants_data(&init.link, stdio->channel))
                return false;
            size_t got = forward_output(stdio, stream);
            if (!got)
                break;
            *left -= MIN(*left, got);
        }
    }
    return true;
}

bool process_stdio_is_open(const struct process_stdio *stdio)
{
    return stdio->fds[STDOUT_FILENO] >= 0 || stdio->fds[STDERR_FILENO] >= 0;
}

void process_stdio_discard(struct process_stdio *stdio, struct operation *operation, const short ready[WATCHED_MAX])
{
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
        if (ready[stream])
            read_output(stdio, stream);
    watch_output(stdio, operation);
}

void process_stdio_close(struct process_stdio *stdio)
{
    for (int stream = 0; stream < 3; stream++)
        close_fd(&stdio->fds[stream]);
    terminal_close(&stdio->terminal);
    buffer_free(&stdio->input);
    buffer_free(&stdio->echo);
}
