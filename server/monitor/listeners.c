/* The sockets that clients connect to. The monitor reads nothing from a connection but its peer's uid. */
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/sockets.h"
#include "runtime/base/user.h"
#include "server/monitor/monitor.h"

enum { BACKLOG = 1024, SYSTEMD_FIRST_FD = 3 };

static void pause_accepting(struct monitor *monitor)
{
    log_event("error", "accept_failed", KEYS("message", strerror(errno)));
    epoll_ctl(monitor->epoll, EPOLL_CTL_DEL, monitor->local_listener.fd, NULL);
    epoll_ctl(monitor->epoll, EPOLL_CTL_DEL, monitor->tcp_listener.fd, NULL);
    monitor->accept_again_at = clock_now() + SECOND;
}

static void take_connection(struct monitor *monitor, struct watch *listener)
{
    struct sockaddr_storage address = {0};
    struct ucred peer;
    struct error err;
    socklen_t size = sizeof(address);
    AUTO_CLOSE int connection = accept4(listener->fd, (struct sockaddr *)&address, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (connection < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS))
        pause_accepting(monitor);
    bool local = listener == &monitor->local_listener;
    if (connection < 0 ||
        (local && getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0))
        return;
    if (local && monitor->options->is_private && peer.uid != geteuid())
        return;
    struct front *front = front_for(monitor, local ? (int64_t)peer.uid : -1, &err);
    if (!front)
        log_event("error", "front_failed", KEYS("message", err.message));
    /* A front that has fallen this far behind loses the connection, rather than holding up the others. */
    else if (send_with_fds(front->channel.fd, &address, size, &connection, 1) > 0)
        front->connections_given++;
}

static bool is_abandoned_socket(const char *path)
{
    struct stat status;
    AUTO_CLOSE int probe = unix_connect(path, SOCK_STREAM | SOCK_NONBLOCK);
    return probe < 0 && errno == ECONNREFUSED && lstat(path, &status) == 0 && S_ISSOCK(status.st_mode);
}

static bool systemd_gave_a_socket(void)
{
    const char *pid = getenv("LISTEN_PID"), *count = getenv("LISTEN_FDS");
    int domain = 0;
    return pid && count && strtol(pid, NULL, 10) == getpid() && strcmp(count, "1") == 0 &&
           getsockopt(SYSTEMD_FIRST_FD, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof(domain)}) == 0 &&
           domain == AF_UNIX && fcntl(SYSTEMD_FIRST_FD, F_SETFD, FD_CLOEXEC) == 0 &&
           fcntl(SYSTEMD_FIRST_FD, F_SETFL, O_NONBLOCK) == 0;
}

static int listen_locally(struct monitor *monitor, struct error *err)
{
    const char *path = monitor->options->socket_path;
    int *fd = &monitor->local_listener.fd;
    if (systemd_gave_a_socket()) {
        *fd = SYSTEMD_FIRST_FD;
        return 0;
    }
    if (!path)
        return fail(err, ERROR_INVALID_REQUEST, "serve needs --socket PATH, such as /run/runtier.sock");
    if (is_abandoned_socket(path))
        unlink(path);
    /* Anyone may connect: the policy's callers say who is served. Without root, other users cannot be told apart. */
    mode_t mask = umask(user_is_namespaced() ? 0177 : 0111);
    *fd = unix_bind(path, SOCK_STREAM | SOCK_NONBLOCK);
    umask(mask);
    if (*fd < 0 && errno == EADDRINUSE)
        return fail(err, ERROR_SYSTEM, "%.300s is in use; stop the server that has it, or give another --socket", path);
    monitor->owns_socket_file = *fd >= 0 && path[0] != '@';
    return *fd < 0 || listen(*fd, BACKLOG) < 0 ? fail_errno(err, "cannot listen on %.300s", path) : 0;
}

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

static int bind_tcp(struct monitor *monitor, const struct addrinfo *found, struct error *err)
{
    const char *wanted = monitor->options->listen;
    struct sockaddr_storage bound;
    socklen_t size = sizeof(bound);
    char host[NI_MAXHOST], port[NI_MAXSERV];
    if (!is_loopback(found->ai_addr) && !monitor->options->tls_certificate)
        return fail(
            err, ERROR_INVALID_REQUEST,
            "--listen %.100s is not loopback, so tokens would travel in the clear; add --tls-cert and --tls-key",
            wanted);
    int fd = monitor->tcp_listener.fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, found->ai_addr, found->ai_addrlen) < 0 || listen(fd, BACKLOG) < 0 ||
        getsockname(fd, (struct sockaddr *)&bound, &size) < 0)
        return fail_errno(err, "cannot listen on %.100s", wanted);
    if (getnameinfo((struct sockaddr *)&bound, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV) == 0)
        log_event("info", "tcp", KEYS("host", host, "port", port));
    return 0;
}

static int listen_on_tcp(struct monitor *monitor, struct error *err)
{
    AUTO_FREE char *text = xformat("%s", monitor->options->listen);
    char *port = strrchr(text, ':'), *host = text + (text[0] == '[');
    struct addrinfo *found;
    if (port) {
        port[port > host && port[-1] == ']' ? -1 : 0] = '\0';
        port++;
    }
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    if (!port || !*port || strtoul(port, NULL, 10) > UINT16_MAX || getaddrinfo(host, port, &hints, &found) != 0)
        return fail(err, ERROR_INVALID_REQUEST, "--listen %.100s is no HOST:PORT, such as 127.0.0.1:8080 or [::]:8443",
                    monitor->options->listen);
    int outcome = bind_tcp(monitor, found, err);
    freeaddrinfo(found);
    return outcome;
}

int listeners_open(struct monitor *monitor, struct error *err)
{
    const struct serve_options *options = monitor->options;
    monitor->local_listener.handle = monitor->tcp_listener.handle = take_connection;
    monitor->accept_again_at = clock_now();
    if (!options->tls_certificate != !options->tls_key || (options->tls_key && !options->listen))
        return fail(err, ERROR_INVALID_REQUEST, "--tls-cert and --tls-key go together, and with --listen");
    if (options->listen && listen_on_tcp(monitor, err) < 0)
        return -1;
    return listen_locally(monitor, err);
}

int64_t listeners_tick(struct monitor *monitor)
{
    if (monitor->accept_again_at != NEVER && clock_now() >= monitor->accept_again_at) {
        watch_add(monitor, &monitor->local_listener, EPOLLIN);
        watch_add(monitor, &monitor->tcp_listener, EPOLLIN);
        monitor->accept_again_at = NEVER;
    }
    return monitor->accept_again_at;
}

void listeners_close(struct monitor *monitor)
{
    if (monitor->owns_socket_file)
        unlink(monitor->options->socket_path);
    monitor->owns_socket_file = false;
    watch_close(monitor, &monitor->local_listener);
    watch_close(monitor, &monitor->tcp_listener);
}
