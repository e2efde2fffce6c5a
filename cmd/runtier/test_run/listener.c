#include "cmd/runtier/test_run/listener.h"

#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/http.h"
#include "runtime/base/process.h"
#include "runtime/base/sockets.h"
#include "runtime/base/user.h"

enum { SOCKETS = LISTENER_PORTS + 1, TIMEOUT_SECONDS = 5 };

static int bind_loopback(uint16_t *port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof(address);
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, &address, length) < 0 || getsockname(fd, &address, &length) < 0)
        return -1;
    *port = ntohs(address.sin_port);
    return take_fd(&fd);
}

static void answer(int listening, const struct buffer *reply)
{
    char request[4096];
    AUTO_CLOSE int peer = accept(listening, NULL, NULL);
    if (peer < 0 || socket_set_timeouts(peer, TIMEOUT_SECONDS) < 0)
        return;
    for (size_t length = 0; http_head_length(request, length) <= 0;) {
        ssize_t got = read(peer, request + length, sizeof(request) - length);
        if (got <= 0)
            return;
        length += (size_t)got;
    }
    write_all(peer, reply->data, reply->length);
}

static _Noreturn void serve(const int sockets[SOCKETS], const char *token, size_t repeats, pid_t parent)
{
    struct buffer reply = {0};
    struct pollfd watched[SOCKETS];
    close_all_except(sockets, SOCKETS);
    /*
     * If root is not allowed to change user here, the listener stays root. It parses nothing but the end of a request.
     */
    if (setgid(NOBODY) == 0 && setuid(NOBODY) < 0)
        _exit(1);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(1);
    buffer_format(&reply, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %zu\r\n\r\n",
                  repeats * strlen(token));
    for (size_t i = 0; i < repeats; i++)
        buffer_add(&reply, token);
    for (size_t i = 0; i < SOCKETS; i++)
        watched[i] = (struct pollfd){sockets[i], POLLIN, 0};
    while (poll(watched, SOCKETS, -1) >= 0)
        for (size_t i = 0; i < SOCKETS; i++)
            if (watched[i].revents)
                answer(sockets[i], &reply);
    _exit(1);
}

int listener_start(struct listener *listener, size_t repeats, struct error *err)
{
    int sockets[SOCKETS];
    bool listening = true;
    pid_t parent = getpid();
    *listener = (struct listener){0};
    random_id(listener->token);
    AUTO_FREE char *abstract = xformat("@%s", listener->token);
    for (size_t i = 0; i < SOCKETS; i++) {
        sockets[i] = i < LISTENER_PORTS ? bind_loopback(&listener->ports[i]) : unix_bind(abstract, SOCK_STREAM);
        listening = listening && sockets[i] >= 0 && listen(sockets[i], SOMAXCONN) == 0;
    }
    if (listening && (listener->child = fork()) == 0)
        serve(sockets, listener->token, repeats, parent);
    for (size_t i = 0; i < SOCKETS; i++)
        close_fd(&sockets[i]);
    return listener->child > 0 ? 0 : fail_errno(err, "cannot start a listener on loopback");
}

void listener_stop(struct listener *listener)
{
    if (listener->child > 0 && kill(listener->child, SIGKILL) == 0)
        waitpid(listener->child, NULL, 0);
    listener->child = 0;
}
