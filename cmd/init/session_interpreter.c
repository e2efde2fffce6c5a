#include "cmd/init/session_interpreter.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cmd/init/interpreter_socket.h"
#include "runtime/base/embed.h"
#include "runtime/base/files.h"

/* Beneath /dev, where the init can write and the job cannot. */
#define SCRIPT "/dev/.session.py"
/* A job can leave it with a dead first thread, which never shows as stopped. */
#define STOP_PATIENCE (2 * SECOND)

EMBED(session_interpreter_source, "cmd/init/python/session_interpreter.py");

static struct {
    struct operation operation;
    struct child child;
    struct interpreter_socket socket;
    bool holds_variables; /* or did, and nobody has been told that they are lost */
    bool is_taken, is_in_job, is_paused;
    job_mark mark;
    int exit_code;
    int64_t stop_deadline; /* 0 unless it is being checked for life */
} interpreter = {.socket.fd = -1, .exit_code = -1};

static bool is_stopped(void)
{
    siginfo_t stopped = {0};
    /* Its stop is never taken, so that it can be looked at again and again. */
    waitid(P_PID, (id_t)interpreter.child.pid, &stopped, WSTOPPED | WNOHANG | WNOWAIT);
    return stopped.si_pid == interpreter.child.pid;
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    struct interpreter_socket *socket = &interpreter.socket;
    /* A timer of its own, or another process, can send it SIGCONT. */
    if (interpreter.is_paused && interpreter.child.was_continued && !is_stopped()) {
        interpreter.is_paused = false;
        loop_repeat(&init.loop);
    }
    interpreter.child.was_continued = false;
    if (!interpreter.is_in_job)
        return;
    /* At the socket's end there is no exit code to take: the interpreter's own exit is the job's. */
    if (ready[0] && (interpreter_flush(socket) < 0 || !interpreter_read(socket)))
        close_fd(&socket->fd);
    if (socket->received.length) {
        interpreter.exit_code = (unsigned char)socket->received.data[0];
        interpreter.is_in_job = false;
        buffer_truncate(&socket->received, 0);
        loop_repeat(&init.loop);
        return;
    }
    operation_watch(operation, 0, socket->fd, POLLIN | (socket->unsent.length ? POLLOUT : 0));
}

static void start(struct spawn spawn)
{
    struct error err;
    struct command *command = spawn.command;
    if (access(SCRIPT, F_OK) < 0 &&
        create_file(AT_FDCWD, SCRIPT, 0644, session_interpreter_source, strlen(session_interpreter_source), &err) < 0)
        init_fail("%s", err.message);
    command->argv.count = command->start.script_index;
    names_add(&command->arena, &command->argv, SCRIPT);
    interpreter_socket_close(&interpreter.socket);
    spawn_take_failure(&interpreter.child, NULL);
    interpreter.mark = spawn.mark;
    /* A job's directory is for that job alone. */
    command->directory = NULL;
    interpreter_spawn(&interpreter.socket, &interpreter.child, spawn);
    interpreter.operation.advance = advance;
    if (!operation_is_running(&interpreter.operation))
        operation_start(&interpreter.operation, &init.loop);
}

bool session_interpreter_is_free(void)
{
    return !interpreter.is_taken;
}

job_mark session_interpreter_run(const struct spawn *spawn)
{
    const struct command *command = spawn->command;
    AUTO_BUFFER struct buffer message = {0};
    message_add_arguments(&message, command, command->start.script_index);
    for (size_t i = 0; i < command->env.count; i++)
        message_add(&message, command->env.items[i]);
    if (!interpreter.child.pid)
        start(*spawn);
    else if (interpreter.is_paused || interpreter.stop_deadline)
        kill(interpreter.child.pid, SIGCONT);
    interpreter_send(&interpreter.socket, &message, spawn->stdio, 3);
    interpreter.holds_variables = interpreter.is_taken = interpreter.is_in_job = true;
    interpreter.is_paused = false;
    interpreter.stop_deadline = 0;
    interpreter.exit_code = -1;
    loop_repeat(&init.loop);
    return interpreter.mark;
}

struct child *session_interpreter_child(void)
{
    return &interpreter.child;
}

int session_interpreter_exit_code(void)
{
    return interpreter.exit_code;
}

void session_interpreter_release(void)
{
    pid_t pid = interpreter.child.pid;
    interpreter.is_taken = interpreter.is_in_job = false;
    interpreter.is_paused = pid && children_status_of(pid).threads == 1 && kill(pid, SIGSTOP) == 0;
    loop_repeat(&init.loop);
}

bool session_interpreter_is_paused(void)
{
    return interpreter.child.pid && interpreter.is_paused;
}

bool session_interpreter_runs_by_itself(void)
{
    return interpreter.child.pid && !interpreter.is_paused && !interpreter.is_taken;
}

/*
 * A process that stops is alive. gVisor goes on reporting a stop until a killed process has run, so the state in /proc
 * has to agree.
 */
bool session_interpreter_has_settled(void)
{
    pid_t pid = interpreter.child.pid;
    if (!pid || interpreter.is_taken)
        return true;
    if (!interpreter.stop_deadline) {
        interpreter.stop_deadline = clock_now() + STOP_PATIENCE;
        kill(pid, SIGSTOP);
    }
    if (clock_now() < interpreter.stop_deadline && !(is_stopped() && children_status_of(pid).state == 'T'))
        return false;
    interpreter.stop_deadline = 0;
    if (!interpreter.is_paused)
        kill(pid, SIGCONT);
    return true;
}

bool session_interpreter_take_loss(void)
{
    bool are_lost = interpreter.holds_variables && !interpreter.child.pid;
    interpreter.holds_variables &= !are_lost;
    return are_lost;
}
