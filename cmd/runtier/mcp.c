/*
 * `runtier mcp`. This process holds the operator's settings and calls the server: the configured one, or else a private
 * one that it starts. Stdin and stdout belong to the front (cmd/mcp), which has no privilege.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cmd/runtier/mcp_calls.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/field.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "server/monitor/serve.h"

struct child {
    pid_t pid;
    int channel;
};

static volatile sig_atomic_t front_pid;

/* Returns as fork does. The parent and the child each get their end of a new socket pair. */
static pid_t child_start(struct child *child, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, "cannot make a socket");
    child->pid = fork();
    if (child->pid < 0)
        error_set_errno(err, "cannot start a process");
    child->channel = ends[child->pid == 0];
    close(ends[child->pid != 0]);
    return child->pid;
}

/* Closes the child's socket, which makes the child exit, and returns its wait status. */
static int child_finish(struct child *child)
{
    int status = 0;
    close_fd(&child->channel);
    if (child->pid > 0)
        waitpid(child->pid, &status, 0);
    return status;
}

static _Noreturn void run_private_server(const struct invocation *invocation, int channel)
{
    const struct serve_options options = {
        .policy_path = option_policy_path(invocation), .state_path = option_state_path(invocation), .is_private = true};
    struct error err;
    dup2(channel, STDIN_FILENO);
    dup2(channel, STDOUT_FILENO);
    close(channel);
    setsid();
    if (serve(&options, &err) < 0)
        say("%s", err.message);
    _exit(0);
}

/* If this fails without setting the error, the private server has already printed the reason. */
static int find_server(struct tool_client *client, struct child *server, struct error *err)
{
    struct invocation *invocation = client->invocation;
    client->server = option_server(invocation);
    if (client->server && option_value(invocation, OPTION_POLICY))
        return fail(err, ERROR_INVALID_REQUEST,
                    "--policy: a server runs jobs under its own policy; remove it, or --socket and --url");
    if (client->server)
        return 0;
    if (option_value(invocation, OPTION_SESSION))
        return fail(err, ERROR_INVALID_REQUEST,
                    "--session: only a server can keep one after this process; give its --socket or --url, or remove "
                    "--session");
    erase_variable("RUNTIER_TOKEN");
    if (child_start(server, err) == 0)
        run_private_server(invocation, server->channel);
    char line[128];
    ssize_t got = server->pid < 0 ? -1 : read(server->channel, line, sizeof(line));
    if (got <= 0)
        return -1;
    client->server = arena_copy(&invocation->arena, line, (size_t)got - 1);
    return 0;
}

/* The front gets an empty environment, because this process's may hold a token or secrets. */
static _Noreturn void exec_front(struct invocation *invocation, int channel)
{
    const char *program = helper_path(&invocation->arena, "runtier-mcp");
    dup2(channel, TOOL_CHANNEL_FD);
    fcntl(TOOL_CHANNEL_FD, F_SETFD, 0);
    close_all_except((const int[]){STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, TOOL_CHANNEL_FD}, 4);
    const char *const *argv = KEYS(program, option_value(invocation, OPTION_SESSION) ? "joined" : "new");
    execve(program, (char *const *)argv, (char *const[]){NULL});
    say("cannot execute %.300s; install runtier again", program);
    _exit(EXIT_CANNOT_RUN);
}

/* Killing the front closes its socket, which cancels the running job and ends the main loop. */
static void on_stop(int number)
{
    (void)number;
    if (front_pid > 0)
        kill(front_pid, SIGTERM);
}

static bool serve_tool_request(struct tool_client *client, int channel)
{
    AUTO_BUFFER struct buffer payload = {0}, body = {0};
    struct tool_answer answer = {0};
    struct tool_request tool_request;
    if (tool_receive(channel, &tool_request, sizeof(tool_request), TOOL_MESSAGE_MAX, &payload) < 0)
        return false;
    if (tool_request.operation >= TOOL_CANCEL)
        return tool_request.operation == TOOL_CANCEL;
    tool_request.name[sizeof(tool_request.name) - 1] = '\0';
    tool_client_execute(client, &tool_request, &payload, channel, &answer, &body);
    return tool_send(channel, &answer, sizeof(answer), &body) == 0;
}

static int serve_front(struct tool_client *client, struct error *err)
{
    struct child front = {.channel = -1};
    if (child_start(&front, err) == 0)
        exec_front(client->invocation, front.channel);
    front_pid = front.pid;
    for (const int *number = (const int[]){SIGTERM, SIGINT, SIGHUP, 0}; *number; number++)
        sigaction(*number, &(struct sigaction){.sa_handler = on_stop, .sa_flags = SA_RESTART}, NULL);
    bool front_is_alive =
        tool_send(front.channel, &(struct tool_answer){0}, sizeof(struct tool_answer), &client->settings) == 0;
    while (front_is_alive)
        front_is_alive = serve_tool_request(client, front.channel);
    front_pid = 0;
    int status = child_finish(&front), signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (signal && signal != SIGTERM && signal != SIGINT && signal != SIGHUP)
        return fail(err, ERROR_SYSTEM, "runtier-mcp was ended by signal %d", signal);
    return front.pid < 0 || (!signal && status != 0) ? -1 : 0;
}

int verb_mcp(struct invocation *invocation)
{
    struct tool_client client = {invocation};
    struct child server = {.channel = -1};
    struct error err = {0};
    int outcome = -1;
    if (!option_value(invocation, OPTION_ROLE))
        error_set(&err, ERROR_INVALID_REQUEST, "mcp needs --role ROLE; `runtier policy show` lists the roles");
    else if (find_server(&client, &server, &err) == 0 && tool_client_open(&client, &err) == 0)
        outcome = serve_front(&client, &err);
    /* The error never goes to stdout, which carries the MCP protocol. */
    if (outcome < 0 && err.code != ERROR_NONE)
        say("%s", err.message);
    tool_client_close(&client);
    child_finish(&server);
    return outcome < 0 ? EXIT_CANNOT_RUN : 0;
}
