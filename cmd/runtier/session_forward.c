#include "cmd/runtier/session_forward.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cmd/runtier/verbs.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/sockets.h"
#include "runtime/base/text.h"
#include "runtime/wire/streams.h"
#include "server/client/tunnel.h"
#include "server/protocol/request_message.h"

/* Each connection has a process. More than the server would take wait in the listener's backlog. */
enum { CONNECTIONS_MAX = PORT_CONNECTIONS_PER_SESSION, EXIT_SESSION_GONE = 2 };

struct forwarding {
    const char *server, *session;
    const char *socket_path; /* NULL for a local port */
    unsigned local, remote;
    int listener, signals;
    size_t connections;
};

static bool read_port(const char *text, unsigned *port)
{
    size_t digits = strspn(text, "0123456789");
    *port = (unsigned)strtoul(text, NULL, 10);
    return digits > 0 && digits <= 5 && !text[digits] && *port <= UINT16_MAX;
}

static int read_ports(struct forwarding *forwarding, struct arena *arena, const char *ports, struct error *err)
{
    const char *colon = strrchr(ports, ':');
    const char *local = colon ? arena_copy(arena, ports, (size_t)(colon - ports)) : ports;
    forwarding->socket_path = strchr(local, '/') && *local != '@' ? local : NULL;
    if ((forwarding->socket_path || read_port(local, &forwarding->local)) &&
        read_port(colon ? colon + 1 : ports, &forwarding->remote) && forwarding->remote)
        return 0;
    return fail(err, ERROR_INVALID_REQUEST,
                "%.200s is not LOCAL:REMOTE, such as 8080:8000; LOCAL may be 0 for any free port, or a socket's path",
                ports);
}

/* A connection would show this too, but the program on the port would see that. */
static int check_session(const struct forwarding *forwarding, struct error *err)
{
    AUTO_BUFFER struct buffer url = {0};
    buffer_add(&url, "/v1/sessions/");
    url_append(&url, forwarding->session, false);
    const struct client_request request = {
        .server = forwarding->server, .method = "GET", .path = url.data, .cancel = -1};
    return server_call(&request, NULL, err);
}

static int listen_on_path(struct forwarding *forwarding, struct error *err)
{
    mode_t usual = umask(0177);
    forwarding->listener = unix_bind(forwarding->socket_path, SOCK_STREAM | SOCK_NONBLOCK);
    umask(usual);
    if (forwarding->listener < 0 || listen(forwarding->listener, SOMAXCONN) < 0)
        return fail(err, ERROR_INVALID_REQUEST, "cannot listen at %.300s: %s; choose another path",
                    forwarding->socket_path, strerror(errno));
    return 0;
}

static int listen_on_port(struct forwarding *forwarding, struct error *err)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons((uint16_t)forwarding->local), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = forwarding->listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}) < 0)
        return fail(err, ERROR_INVALID_REQUEST, "cannot listen on 127.0.0.1:%u: %s; choose another, or 0 for any",
                    forwarding->local, strerror(errno));
    forwarding->local = ntohs(address.sin_port);
    return 0;
}

static void announce(const struct forwarding *forwarding, const struct invocation *invocation)
{
    AUTO_FREE char *address =
        forwarding->socket_path ? xformat("%s", forwarding->socket_path) : xformat("127.0.0.1:%u", forwarding->local);
    if (wants_json(invocation)) {
        struct json json = json_to_stream(stdout, JSON_COMPACT);
        json_object(&json, NULL);
        json_string(&json, "address", address);
        json_integer(&json, "port", forwarding->remote);
        json_object_end(&json);
        json_finish(&json);
        putchar('\n');
    } else {
        printf("%s\n", PRINTABLE(address));
    }
    fflush(stdout);
}

static _Noreturn void carry(const struct forwarding *forwarding, int local, pid_t parent)
{
    struct error err;
    reset_signals();
    signal(SIGPIPE, SIG_IGN);
    /* Unless it ends in good order, the local program must not take the connection's end for the end of the data. */
    reset_on_close(local);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    close(forwarding->listener);
    if (tunnel_carry(forwarding->server, forwarding->session, forwarding->remote, local, &err) == 0) {
        setsockopt(local, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger));
        _exit(EXIT_SUCCESS);
    }
    if (err.code == ERROR_NOT_FOUND || err.code == ERROR_SESSION_ENDED)
        _exit(EXIT_SESSION_GONE);
    if (err.code != ERROR_CANCELLED)
        say("%s", err.message);
    _exit(EXIT_FAILURE);
}

static void accept_connection(struct forwarding *forwarding)
{
    AUTO_CLOSE int local = accept4(forwarding->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    pid_t parent = getpid(), child = local < 0 ? -1 : fork();
    if (child == 0)
        carry(forwarding, local, parent);
    if (child > 0) {
        forwarding->connections++;
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        say("cannot take a connection: %s", strerror(errno));
        clock_sleep(100 * MILLISECOND);
    }
}

static int serve(struct forwarding *forwarding, struct error *err)
{
    for (;;) {
        struct signalfd_siginfo received;
        struct pollfd watched[] = {
            {.fd = forwarding->signals, .events = POLLIN},
            {.fd = forwarding->connections < CONNECTIONS_MAX ? forwarding->listener : -1, .events = POLLIN}};
        poll(watched, COUNT_OF(watched), -1);
        if (watched[0].revents && read(forwarding->signals, &received, sizeof(received)) > 0 &&
            received.ssi_signo != SIGCHLD)
            return 0;
        for (int status; waitpid(-1, &status, WNOHANG) > 0; forwarding->connections--)
            if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SESSION_GONE)
                return fail(err, ERROR_SESSION_ENDED, "the session has ended");
        if (watched[1].revents)
            accept_connection(forwarding);
    }
}

static int watch_signals(struct forwarding *forwarding, struct error *err)
{
    static const int watched[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP};
    sigset_t set;
    sigemptyset(&set);
    signal(SIGCHLD, SIG_DFL);
    /* One that is ignored, as under nohup, stays so. */
    for (size_t i = 0; i < COUNT_OF(watched); i++) {
        struct sigaction action;
        if (sigaction(watched[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, watched[i]);
    }
    sigprocmask(SIG_BLOCK, &set, NULL);
    forwarding->signals = signalfd(-1, &set, SFD_CLOEXEC);
    return forwarding->signals < 0 ? fail_errno(err, "cannot watch for signals") : 0;
}

static int read_arguments(struct forwarding *forwarding, struct invocation *invocation, struct error *err)
{
    if (!(forwarding->server = option_server(invocation)))
        return fail(err, ERROR_INVALID_REQUEST,
                    "sessions live in a server; give its --socket or --url, or set RUNTIER_SOCKET or RUNTIER_URL");
    if (invocation->operands.count < 3)
        return fail(err, ERROR_INVALID_REQUEST, "say which session and ports: runtier session forward ID LOCAL:REMOTE");
    forwarding->session = invocation->operands.items[1];
    return read_ports(forwarding, &invocation->arena, invocation->operands.items[2], err);
}

int session_forward(struct invocation *invocation)
{
    struct forwarding forwarding = {.listener = -1, .signals = -1};
    struct error err;
    int outcome = -1;
    if (read_arguments(&forwarding, invocation, &err) == 0 && check_session(&forwarding, &err) == 0 &&
        watch_signals(&forwarding, &err) == 0 &&
        (forwarding.socket_path ? listen_on_path : listen_on_port)(&forwarding, &err) == 0) {
        announce(&forwarding, invocation);
        outcome = serve(&forwarding, &err);
    }
    if (forwarding.socket_path && forwarding.listener >= 0)
        unlink(forwarding.socket_path);
    close_fd(&forwarding.listener);
    close_fd(&forwarding.signals);
    return outcome < 0 ? report_failure(invocation, &err, EXIT_CANNOT_RUN) : 0;
}
