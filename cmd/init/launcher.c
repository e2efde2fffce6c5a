#include "cmd/init/launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cmd/init/identity.h"
#include "cmd/init/job_namespace.h"
#include "runtime/base/files.h"
#include "runtime/base/sockets.h"

/* Within the time that the host allows for stopping another job, since the init does nothing else meanwhile. */
#define PATIENCE (3 * SECOND)
#define WAKE_INTERVAL (50 * MILLISECOND)

/* The first three are the job's stdio. One that the job does not need is sent as a copy of its stdin. */
enum { COMMAND_FD = 3, REPLY_FD, CONTROL_FD, HELPER_FD, EXEC_PIPE_FD, FD_COUNT };
_Static_assert((int)FD_COUNT <= (int)PASSED_FDS_MAX, "a request is one message");

struct launch_request {
    struct account_ids account;
    struct spawn_failure *failure; /* in memory that was shared before the launcher started */
    job_mark mark;
    bool has_control, has_terminal;
    bool is_only_job; /* so the launcher itself becomes the job */
};

static struct {
    struct child child;
    int socket;
} launcher = {.socket = -1};

static void append_texts(struct buffer *out, enum frame_kind kind, const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        frame_append(out, &(struct frame){kind, .body = texts[i], .length = strlen(texts[i])});
}

/* The file holds the job's filter, so no job may be able to open it through /proc. */
static int write_command(const struct command *command)
{
    AUTO_BUFFER struct buffer frames = {0};
    AUTO_CLOSE int file = memfd_create("command", MFD_CLOEXEC);
    append_texts(&frames, FRAME_ARG, command->argv.items, command->argv.count);
    append_texts(&frames, FRAME_ENV, command->env.items, command->env.count);
    append_texts(&frames, FRAME_CWD, &command->directory, command->directory != NULL);
    append_texts(&frames, FRAME_WORKDIR, &command->workdir, command->workdir != NULL);
    frame_append(&frames, &(struct frame){FRAME_FILTER, .body = command->filter, .length = command->filter_bytes});
    frame_append(&frames, &(struct frame){FRAME_START, .head = &command->start});
    if (file < 0 || fchmod(file, 0) < 0 || write_all(file, frames.data, frames.length) < 0 ||
        lseek(file, 0, SEEK_SET) < 0)
        return -1;
    return take_fd(&file);
}

static bool read_command(int file, struct command *command)
{
    struct frame_reader reader = {0};
    struct frame frame = {0};
    while (frame_reader_fill(&reader, file) > 0)
        continue;
    while (frame_next(&reader, &frame) > 0)
        command_take_frame(command, &frame);
    return frame.kind == FRAME_START;
}

/*
 * The child runs nothing until the init has answered, so one that the init has given up on does no harm. It takes its
 * mark first, since a job could stop it at any moment, and the init must still be able to end it.
 */
static _Noreturn void run_child(const struct launch_request *request, const int fds[FD_COUNT])
{
    struct command command = {.account = &request->account};
    struct terminal terminal = {.master = -1, .helper = {-1, fds[HELPER_FD]}};
    struct spawn spawn = {.command = &command,
                          .stdio = fds,
                          .control = request->has_control ? fds[CONTROL_FD] : 0,
                          .terminal = request->has_terminal ? &terminal : NULL};
    pid_t reply = getpid();
    if (!read_command(fds[COMMAND_FD], &command))
        reply = -E2BIG;
    else if (mark_take(request->mark) < 0)
        reply = -errno;
    if (write_all(fds[REPLY_FD], &reply, sizeof(reply)) == 0 && read(fds[REPLY_FD], &(char){0}, 1) == 1)
        spawn_become_job(&spawn, request->failure);
    _exit(EXIT_CANNOT_RUN);
}

/* Two forks make it the init's child, since older releases of gVisor ignore CLONE_PARENT. */
static void fork_orphan(const struct launch_request *request, const int fds[FD_COUNT])
{
    pid_t first = fork();
    if (first == 0 && fork() == 0) {
        for (int64_t began = clock_now(); getppid() != 1;)
            clock_back_off(began);
        run_child(request, fds);
    }
    if (first == 0)
        _exit(0);
    if (first > 0)
        waitpid(first, NULL, 0);
}

static void serve(int socket)
{
    struct launch_request request;
    int fds[FD_COUNT];
    /* A child moves its descriptors to the lowest numbers, so none of them may arrive there. */
    int filler;
    while ((filler = fcntl(socket, F_DUPFD_CLOEXEC, 0)) >= 0 && filler < SPAWN_CONTROL_FD)
        continue;
    while (receive_with_fds(socket, &request, sizeof(request), fds, FD_COUNT) == (ssize_t)sizeof(request)) {
        if (request.is_only_job)
            run_child(&request, fds);
        fork_orphan(&request, fds);
        for (size_t i = 0; i < FD_COUNT; i++)
            close_fd(&fds[i]);
    }
}

/* Returns 0 if the launcher has not delivered, and minus an errno if its child has failed. */
static pid_t await_child(int reply)
{
    pid_t pid = 0;
    for (int64_t deadline = clock_now() + PATIENCE; clock_now() < deadline; kill(launcher.child.pid, SIGCONT))
        if (poll(&(struct pollfd){reply, POLLIN, 0}, 1, WAKE_INTERVAL / MILLISECOND) > 0)
            return read_fully(reply, &pid, sizeof(pid)) < 0 ? 0 : pid;
    return 0;
}

static pid_t ask_launcher(const struct spawn *spawn, struct spawn_failure *failure)
{
    const struct command *command = spawn->command;
    const int *stdio = spawn->stdio;
    struct launch_request request = {.account = command->account ? *command->account : *identity_account(),
                                     .failure = failure,
                                     .mark = spawn->mark,
                                     .has_control = spawn->control != 0,
                                     .has_terminal = spawn->terminal != NULL,
                                     .is_only_job = !command->start.shares_sandbox};
    int ends[2];
    AUTO_CLOSE int file = write_command(command);
    if (file < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    AUTO_CLOSE int reply = ends[0];
    const int fds[FD_COUNT] = {stdio[0],
                               stdio[1],
                               stdio[2],
                               [COMMAND_FD] = file,
                               [REPLY_FD] = ends[1],
                               [CONTROL_FD] = spawn->control ? spawn->control : stdio[0],
                               [HELPER_FD] = spawn->terminal ? spawn->terminal->helper[1] : stdio[0],
                               [EXEC_PIPE_FD] = spawn->exec_pipe ? spawn->exec_pipe : stdio[0]};
    send_with_fds(launcher.socket, &request, sizeof(request), fds, FD_COUNT);
    close_fd(&ends[1]);
    pid_t pid = await_child(reply);
    if (pid <= 0)
        children_end_helper();
    else
        send(reply, "", 1, MSG_NOSIGNAL);
    if (pid == launcher.child.pid)
        child_forget(&launcher.child);
    return pid;
}

pid_t launcher_spawn(const struct spawn *spawn, struct spawn_failure *failure)
{
    pid_t pid = launcher.child.pid ? ask_launcher(spawn, failure) : 0;
    if (pid == 0) {
        close_fd(&launcher.socket);
        if ((pid = job_namespace_start(serve, &launcher.socket)) < 0)
            return -1;
        children_watch_helper(&launcher.child, pid);
        pid = ask_launcher(spawn, failure);
    }
    if (pid <= 0)
        errno = pid ? -pid : EAGAIN;
    return pid > 0 ? pid : -1;
}
