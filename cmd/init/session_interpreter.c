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
    bool is_in_job, is_guarded;
    int exit_code;
    int64_t stop_deadline; /* 0 unless it is being paused */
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
    if (interpreter.is_guarded && interpreter.child.pid && (interpreter.child.was_continued || !is_stopped())) {
        interpreter.child.was_continued = true;
        kill(-1, SIGKILL);
    }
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
    spawn_take_failure(&interpreter.child);
    interpreter_spawn(&interpreter.socket, &interpreter.child, spawn);
    interpreter.operation.advance = advance;
    if (!operation_is_running(&interpreter.operation))
        operation_start(&interpreter.operation, &init.loop);
}

void session_interpreter_run(const struct spawn *spawn)
{
    const struct command *command = spawn->command;
    AUTO_BUFFER struct buffer message = {0};
    message_add_arguments(&message, command, command->start.script_index);
    for (size_t i = 0; i < command->env.count; i++)
        message_add(&message, command->env.items[i]);
    if (interpreter.child.pid)
        kill(interpreter.child.pid, SIGCONT);
    else
        start(*spawn);
    interpreter_send(&interpreter.socket, &message, spawn->stdio, 3);
    interpreter.holds_variables = interpreter.is_in_job = true;
    interpreter.exit_code = -1;
}

struct child *session_interpreter_child(void)
{
    return &interpreter.child;
}

int session_interpreter_exit_code(void)
{
    return interpreter.exit_code;
}

pid_t session_interpreter_pause(void)
{
    if (interpreter.is_in_job || !interpreter.child.pid)
        return 0;
    if (!interpreter.stop_deadline)
        interpreter.stop_deadline = clock_now() + STOP_PATIENCE;
    /* Every process is stopped, so that none can fork while the others are picked out and killed. */
    kill(-1, SIGSTOP);
    return interpreter.child.pid;
}

/* The job may have killed it just now. gVisor goes on reporting a stop until the killed process has run, so its state
 * has to agree. */
bool session_interpreter_is_paused(void)
{
    return !interpreter.child.pid || clock_now() >= interpreter.stop_deadline ||
           (is_stopped() && children_state_of(interpreter.child.pid) == 'T');
}

static bool has_kept_variables(void)
{
    bool are_lost = interpreter.holds_variables && !interpreter.child.pid;
    interpreter.holds_variables &= !are_lost;
    return !are_lost;
}

bool session_interpreter_start_guarding(void)
{
    interpreter.is_in_job = false;
    interpreter.stop_deadline = 0;
    if (interpreter.child.pid)
        children_reap();
    interpreter.child.was_continued = false;
    interpreter.is_guarded = true;
    return has_kept_variables();
}

bool session_interpreter_stop_guarding(void)
{
    if (interpreter.child.pid)
        children_reap();
    /* It has been killed, or is about to be, so this wait is short. */
    while (interpreter.is_guarded && interpreter.child.was_continued && !children_kill(NO_MARK, 0))
        clock_sleep(MILLISECOND);
    interpreter.is_guarded = interpreter.child.was_continued = false;
    return has_kept_variables();
}
