#include "cmd/runtier/bench/server.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/wire/layout.h"
#include "server/client/client.h"

enum { TIMEOUT_SECONDS = 300, LOG_BYTES_SHOWN = 400 };

static int get(const struct server *server, const char *path, struct buffer *answer, struct error *err)
{
    return server_call(
        &(struct client_request){
            .server = server->socket_path, .method = "GET", .path = path, .cancel = server->bench->cancel},
        answer, err);
}

static int fail_with_log(const struct server *server, const char *what, struct error *err)
{
    AUTO_BUFFER struct buffer log = {0};
    read_file(AT_FDCWD, server->log_path, 1 << 28, &log, err);
    return fail(err, ERROR_SERVER_UNAVAILABLE, "%s; the server's log ends: %s", what,
                buffer_text(&log) + (log.length > LOG_BYTES_SHOWN ? log.length - LOG_BYTES_SHOWN : 0));
}

static _Noreturn void exec_server(const struct server *server, pid_t parent)
{
    const struct bench *bench = server->bench;
    int log = open(server->log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    reset_signals();
    if (log >= 0 && dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0 && setsid() >= 0 &&
        prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == parent)
        execve(bench->self,
               (char *const *)KEYS(bench->self, "serve", "--socket", server->socket_path, "--policy",
                                   bench->policy_path, "--state-dir", bench->state_path),
               (char *const *)KEYS(bench->helper_env.items[0]));
    _exit(EXIT_CANNOT_RUN);
}

int server_start(struct server *server, struct bench *bench, struct error *err)
{
    pid_t parent = getpid();
    *server = (struct server){.bench = bench,
                              .socket_path = arena_format(&bench->arena, "%s/socket", bench->scratch),
                              .log_path = arena_format(&bench->arena, "%s/server.log", bench->scratch)};
    /* The client would send this token, and the private server would refuse it. */
    unsetenv("RUNTIER_TOKEN");
    if ((server->child = fork()) == 0)
        exec_server(server, parent);
    if (server->child < 0)
        return fail_errno(err, "cannot start the server");
    for (int64_t deadline = clock_now() + TIMEOUT_SECONDS * SECOND; get(server, "/healthz", NULL, err) < 0;) {
        if (waitpid(server->child, NULL, WNOHANG) != 0)
            server->child = 0;
        if (!server->child || clock_now() > deadline)
            return fail_with_log(server, "`runtier serve` did not start", err);
        if (interruption_check(bench->cancel, err) < 0)
            return -1;
        clock_sleep(10 * MILLISECOND);
    }
    return 0;
}

void server_stop(struct server *server)
{
    if (server->child > 0 && kill(server->child, SIGTERM) == 0) {
        waitpid(server->child, NULL, 0);
        bench_await_teardown(server->bench);
    }
    server->child = 0;
}

static long gauge(const struct buffer *metrics, const char *name)
{
    AUTO_FREE char *line = xformat("\nruntier_%s ", name);
    const char *found = strstr(buffer_text(metrics), line);
    return found ? strtol(found + strlen(line), NULL, 10) : -1;
}

static long pool_ready(const struct buffer *metrics, const struct runner *runner)
{
    AUTO_FREE char *name = xformat("pool_ready{role=\"pooled-%zu\"}", runner->number);
    return gauge(metrics, name);
}

int server_await_idle(const struct server *server, struct error *err)
{
    const struct bench *bench = server->bench;
    for (int64_t deadline = clock_now() + TIMEOUT_SECONDS * SECOND;; clock_sleep(10 * MILLISECOND)) {
        AUTO_BUFFER struct buffer metrics = {0};
        if (get(server, "/metrics", &metrics, err) < 0)
            return -1;
        bool is_idle = gauge(&metrics, "sandboxes_ending") == 0 && gauge(&metrics, "running") == 0;
        for (const struct runner *other = bench->runners; other < bench->runners + bench->runner_count; other++)
            if (other->about.kind == KIND_CLASS && pool_ready(&metrics, other) != POOL_SIZE)
                is_idle = false;
        if (is_idle)
            break;
        if (clock_now() > deadline)
            return fail_with_log(server, "the pools did not fill", err);
    }
    /* The kernel goes on freeing the last sandbox's namespaces after it has gone. */
    clock_sleep(10 * MILLISECOND);
    return 0;
}

int server_post(const struct server *server, struct arena *arena, const char *path, const char *body,
                const struct node **answer, int64_t *elapsed, struct error *err)
{
    AUTO_BUFFER struct buffer sent = {0}, received = {0};
    buffer_add(&sent, body);
    const struct client_request request = {
        .server = server->socket_path, .method = "POST", .path = path, .body = &sent, .cancel = server->bench->cancel};
    int64_t began = clock_now();
    if (server_call(&request, &received, err) < 0)
        return -1;
    *elapsed = clock_now() - began;
    return json_parse(arena, &received, answer, err);
}
