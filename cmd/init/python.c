#include "cmd/init/python.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cmd/init/lifetime.h"
#include "cmd/init/resources.h"
#include "runtime/base/embed.h"
#include "runtime/base/files.h"
#include "runtime/base/sockets.h"

/* Beneath /dev, where the init can write and the job cannot. */
#define HOOK_DIRECTORY "/dev/.python"
#define LASTING_SCRIPT "/dev/.session.py"

enum { LAST_WORDS_MAX = 600 };

EMBED(waiting_source, "cmd/init/python/warm_interpreter.py");
EMBED(lasting_source, "cmd/init/python/session_interpreter.py");

static struct {
    pid_t pid;
    int control, pipes[3];
    struct job job; /* as it was started */
    bool has_job;   /* for a lasting one */
} python = {.control = -1, .pipes = {-1, -1, -1}};

static void forget(void)
{
    python.pid = 0;
    close_fd(&python.control);
    for (int stream = 0; stream < 3; stream++)
        close_fd(&python.pipes[stream]);
}

pid_t python_pid(void)
{
    return python.pid;
}

void python_dismiss(void)
{
    forget();
    lifetime_end_all();
}

/* Makes the job's lists its own again, which spawn_job leaves with a NULL at their ends. */
static pid_t spawn_with_control(struct channel *channel, struct job *job, const int stdio[3], int *exec_errno)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        channel_fail(channel, "the init cannot make a socket: %s", strerror(errno));
    python.control = ends[0];
    job->control = ends[1];
    python.pid = spawn_job(channel, job, stdio, exec_errno);
    close(ends[1]);
    job->argv.count--;
    job->env.count--;
    return python.pid;
}

static void add_field(struct buffer *message, const char *text)
{
    if (message->length == 0)
        buffer_append(message, &(uint32_t){0}, sizeof(uint32_t));
    else
        buffer_append(message, "", 1);
    buffer_add(message, text);
}

static int send_message(struct buffer *message, const int *fds, size_t fd_count)
{
    uint32_t length = (uint32_t)(message->length - sizeof(length));
    memcpy(message->data, &length, sizeof(length));
    ssize_t sent = send_with_fds(python.control, message->data, message->length, fds, fd_count);
    return sent < 0 ? -1 : write_all(python.control, message->data + sent, message->length - (size_t)sent);
}

static bool is_whole(const struct buffer *message)
{
    uint32_t length = UINT32_MAX;
    if (message->length >= sizeof(length))
        memcpy(&length, message->data, sizeof(length));
    return message->length == sizeof(length) + (size_t)length;
}

/* What it prints meanwhile is not the job's output, and is kept only to say why it failed. The host has the deadline.
 */
static void pass_on_answer(struct channel *channel)
{
    AUTO_BUFFER struct buffer answer = {0}, printed = {0};
    char chunk[4096];
    ssize_t got = 1;
    while (got != 0 && !is_whole(&answer) && answer.length < FRAME_PAYLOAD_MAX / 2) {
        struct pollfd watched[] = {{python.control, POLLIN, 0},
                                   {python.pipes[1], POLLIN, 0},
                                   {python.pipes[2], POLLIN, 0},
                                   {resources_question_fd(), POLLIN, 0}};
        poll(watched, COUNT_OF(watched), -1);
        if (watched[3].revents)
            resources_answer(channel);
        got = watched[0].revents ? read(python.control, chunk, sizeof(chunk)) : -1;
        got = got < 0 && errno == ECONNRESET ? 0 : got;
        buffer_append(&answer, chunk, got > 0 ? (size_t)got : 0);
        for (int stream = 1; stream < 3; stream++)
            for (ssize_t length; (length = read(python.pipes[stream], chunk, sizeof(chunk))) > 0;)
                buffer_append(&printed, chunk, printed.length < LAST_WORDS_MAX ? (size_t)length : 0);
    }
    struct wire_prepared prepared = {is_whole(&answer)};
    if (!prepared.is_waiting)
        python_dismiss();
    channel_send(channel, FRAME_PREPARED, &prepared, sizeof(prepared),
                 prepared.is_waiting ? answer.data + sizeof(uint32_t) : printed.data,
                 prepared.is_waiting ? answer.length - sizeof(uint32_t) : printed.length);
}

void python_prepare(struct channel *channel, struct job *job)
{
    struct error err;
    if (make_directories(AT_FDCWD, HOOK_DIRECTORY, 0755, &err) < 0 ||
        create_file(AT_FDCWD, HOOK_DIRECTORY "/sitecustomize.py", 0644, waiting_source, strlen(waiting_source), &err) <
            0)
        channel_fail(channel, "%s", err.message);
    python.job = *job;
    *job = (struct job){0};
    struct job hooked = python.job;
    hooked.arena = (struct arena){0};
    hooked.argv = hooked.env = (struct names){0};
    for (size_t i = 0; i < python.job.argv.count; i++)
        names_add(&hooked.arena, &hooked.argv, python.job.argv.items[i]);
    for (size_t i = 0; i < python.job.env.count; i++)
        names_add(&hooked.arena, &hooked.env, python.job.env.items[i]);
    job_prepend_to_variable(&hooked, "PYTHONPATH", HOOK_DIRECTORY, ':');

    int job_ends[3], exec_errno;
    make_job_pipes(channel, python.pipes, job_ends);
    spawn_with_control(channel, &hooked, job_ends, &exec_errno);
    if (exec_errno)
        write_all(job_ends[2], strerror(exec_errno), strlen(strerror(exec_errno)));
    for (int stream = 0; stream < 3; stream++)
        close_fd(&job_ends[stream]);
    arena_free(&hooked.arena);
    pass_on_answer(channel);
    remove_tree(AT_FDCWD, HOOK_DIRECTORY);
}

void python_preload(struct channel *channel, const struct frame *modules)
{
    AUTO_BUFFER struct buffer message = {0};
    add_field(&message, "");
    buffer_append(&message, modules->payload, modules->length);
    if (python.pid == 0)
        channel_fail(channel, "the init has no interpreter to preload");
    send_message(&message, NULL, 0);
    pass_on_answer(channel);
}

static void add_arguments(struct buffer *message, const struct job *job, size_t first)
{
    AUTO_FREE char *count = xformat("%zu", job->argv.count - first);
    add_field(message, count);
    for (size_t i = first; i < job->argv.count; i++)
        add_field(message, job->argv.items[i]);
}

pid_t python_release(const struct job *job, int pipes[3])
{
    AUTO_BUFFER struct buffer message = {0};
    AUTO_FREE char *process_limit = xformat("%" PRIu64, job->start.process_limit);
    pid_t pid = python.pid;
    add_field(&message, job->start.process_limit < python.job.start.process_limit ? process_limit : "");
    add_arguments(&message, job, python.job.argv.count);
    for (size_t i = 0; i < job->env.count; i++)
        if (!names_contain(&python.job.env, job->env.items[i]))
            add_field(&message, job->env.items[i]);
    if (pid == 0 || send_message(&message, NULL, 0) < 0) {
        python_dismiss();
        return 0;
    }
    for (int stream = 0; stream < 3; stream++)
        pipes[stream] = take_fd(&python.pipes[stream]);
    forget();
    return pid;
}

pid_t python_run_lasting(struct channel *channel, struct job *job, const int stdio[3], int *exec_errno)
{
    AUTO_BUFFER struct buffer message = {0};
    struct error err;
    add_arguments(&message, job, job->start.script_index);
    for (size_t i = 0; i < job->env.count; i++)
        add_field(&message, job->env.items[i]);
    *exec_errno = 0;
    if (lifetime_resident()) {
        kill(python.pid, SIGCONT);
    } else {
        forget();
        if (access(LASTING_SCRIPT, F_OK) < 0 &&
            create_file(AT_FDCWD, LASTING_SCRIPT, 0644, lasting_source, strlen(lasting_source), &err) < 0)
            channel_fail(channel, "%s", err.message);
        job->argv.count = job->start.script_index;
        names_add(&job->arena, &job->argv, LASTING_SCRIPT);
        spawn_with_control(channel, job, stdio, exec_errno);
    }
    python.has_job = !*exec_errno && send_message(&message, stdio, 3) == 0;
    return python.pid;
}

int python_finished_fd(void)
{
    return python.has_job ? python.control : -1;
}

/* At the socket's end there is no exit code to take: the interpreter's own exit is the job's. */
void python_take_finish(void)
{
    unsigned char exit_code;
    python.has_job = false;
    if (recv(python.control, &exit_code, 1, MSG_DONTWAIT) == 1)
        lifetime_end_sparing_main(exit_code);
}
