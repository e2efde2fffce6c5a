/* The broker's main process: it serves DNS and the init's channels, and forks a process for each allowed connection. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cmd/broker/connection.h"
#include "cmd/broker/dial.h"
#include "cmd/broker/fake_addresses.h"
#include "cmd/broker/parsers/packets.h"
#include "cmd/broker/route.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/sockets.h"
#include "runtime/wire/streams.h"

#define SETTLE_TIME (3 * SECOND)

enum { UNSENT_BYTES_MAX = 16 << 20, SETTLE_TICK_MS = 1 };
enum { CONTROL, FRAMES, STREAMS, CHILDREN, WATCHER, FIRST_LISTENER };

/* The client's socket stays open here too, to see whether it has unread data and to reset it after a failure. */
struct connection {
    pid_t pid; /* 0 in a free slot */
    int fd;
    uint32_t channel; /* 0 if it came through the veth */
    long route;       /* its index in the configuration, or -1 */
};

struct server {
    struct broker *broker;
    struct arena renewed; /* holds the configuration in force, unless that is the first, whose `files` stay in use */
    struct link link;     /* to the init, through the supervisor */
    struct streams streams;
    struct connection connections[CONNECTIONS_MAX];
    int children;
    bool has_job;
    int64_t settle_deadline; /* 0 while the job runs */
};

static void reset_connection(struct server *server, struct connection *connection)
{
    if (connection->channel)
        streams_reset(&server->streams, connection->channel);
    reset_on_close(connection->fd);
}

static void reap(struct server *server)
{
    struct signalfd_siginfo ignored;
    int status;
    while (read(server->children, &ignored, sizeof(ignored)) > 0)
        continue;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (struct connection *at = server->connections; at < server->connections + CONNECTIONS_MAX; at++) {
            if (at->pid != child)
                continue;
            if (status != 0)
                reset_connection(server, at);
            close(at->fd);
            at->pid = 0;
        }
    }
}

static _Noreturn void run_connection(struct client client, const struct destination *target,
                                     const struct broker_route *route, bool is_proxy, pid_t parent)
{
    /* If the broker is killed, so are its connections. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(1);
    close_all_except((const int[]){0, 1, 2, client.fd, client.broker->config.files.connection_log}, 5);
    bool clean;
    if (route)
        clean = route_serve(&client, route);
    else if (is_proxy)
        clean = proxy_serve(&client);
    else
        clean = connection_serve(&client, target);
    if (!clean)
        client_await_sent(&client);
    _exit(!clean);
}

static pid_t fork_connection(const struct server *server, size_t slot, int fd, const struct destination *target,
                             const struct broker_route *route, bool is_proxy)
{
    struct shared *shared = server->broker->shared;
    pid_t parent = getpid();
    shared->delivered[slot] = false;
    shared->is_idle[slot] = route != NULL;
    pid_t child = fork();
    if (child == 0)
        run_connection((struct client){server->broker, fd, &shared->delivered[slot], &shared->is_idle[slot]}, target,
                       route, is_proxy, parent);
    return child;
}

/*
 * Connections are refused outside a job, because a pool's preloads run before any job has been allowed.
 * BROKER_BEGIN_JOB may have arrived since the last poll, so the control socket is peeked at.
 */
static bool has_job(const struct server *server)
{
    char message = 0;
    if (!server->has_job)
        recv(server->broker->config.files.control, &message, 1, MSG_PEEK | MSG_DONTWAIT);
    return server->has_job || message == BROKER_BEGIN_JOB;
}

static void admit(struct server *server, struct connection connection, const struct destination *address, bool is_local)
{
    const struct broker *broker = server->broker;
    const struct broker_config *config = &broker->config;
    size_t route_index = (size_t)address->port - LOCAL_FIRST_ROUTE_PORT, slot = 0;
    const struct broker_route *route =
        is_local && route_index < config->route_count ? &config->routes[route_index] : NULL;
    bool is_proxy = is_local && address->port == LOCAL_PROXY_PORT;
    struct destination target = route ? route->route.url.server : fake_address_resolve(broker, address);
    bool listed = route || is_proxy || destination_is_within(&target, &config->network);
    bool is_in_job = has_job(server);

    reap(server);
    while (slot < config->settings.max_connections && server->connections[slot].pid)
        slot++;
    connection.pid = -1;
    connection.route = route ? (long)route_index : -1;
    if (is_in_job && listed && slot < config->settings.max_connections)
        connection.pid = fork_connection(server, slot, connection.fd, &target, route, is_proxy);
    if (connection.pid > 0) {
        server->connections[slot] = connection;
        return;
    }
    if (is_in_job)
        broker_record(broker, &target, listed ? CONNECTION_TOO_MANY : CONNECTION_NOT_LISTED);
    reset_connection(server, &connection);
    close(connection.fd);
}

static void accept_from_gateway(struct server *server, int listener)
{
    struct sockaddr_storage local = {0};
    AUTO_CLOSE int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0 || getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof(local)}) < 0)
        return;
    struct destination address = destination_of_socket_address((struct sockaddr *)&local);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    admit(server, (struct connection){.fd = take_fd(&fd)}, &address, false);
}

static void accept_from_init(struct server *server, const struct frame *opening)
{
    struct wire_address to = FRAME_HEAD(opening, struct wire_address);
    struct sockaddr_in local = {AF_INET, htons((uint16_t)to.port), {htonl(to.address)}};
    struct destination address = destination_of_socket_address((struct sockaddr *)&local);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        streams_reset(&server->streams, opening->channel);
        return;
    }
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    streams_attach(&server->streams, opening->channel, ends[0]);
    admit(server, (struct connection){.fd = ends[1], .channel = opening->channel}, &address,
          to.address == INADDR_LOOPBACK);
}

/* The kernel itself refuses a connection to a port where nothing listens. This only adds the attempt to the log. */
static void note_attempt(const struct server *server)
{
    const struct broker *broker = server->broker;
    uint8_t packet[128];
    struct destination address;
    ssize_t got = read(broker->config.files.gateway.watcher, packet, sizeof(packet));
    if (got <= 0 || !has_job(server) || !packet_destination(packet, (size_t)got, &address))
        return;
    struct destination target = fake_address_resolve(broker, &address);
    if (!destination_is_within(&target, &broker->config.network))
        broker_record(broker, &target, CONNECTION_NOT_LISTED);
}

static void exchange_with_init(struct server *server, bool readable)
{
    struct link *link = &server->link;
    struct frame frame;
    struct operation *owner;
    int fd = server->broker->config.files.frames, found;
    long got = readable ? frame_reader_fill(&link->reader, fd) : -1;
    while ((found = link_receive(link, &frame, &owner)) > 0) {
        if (frame.kind == FRAME_OPEN_EGRESS)
            accept_from_init(server, &frame);
        else if (frame.kind != FRAME_DATAGRAM)
            streams_take_frame(&server->streams, &frame);
        else if (link->out.length < UNSENT_BYTES_MAX / 2)
            fake_address_answer(server->broker, link, &frame);
    }
    if (got == 0 || found < 0 || link->out.length > UNSENT_BYTES_MAX)
        _exit(got != 0);
    link_flush(link, fd);
}

/* An idle connection that a session's interpreter keeps open is no reason to wait. */
static bool has_undelivered(const struct server *server)
{
    for (size_t slot = 0; slot < CONNECTIONS_MAX; slot++)
        if (server->connections[slot].pid && !server->broker->shared->delivered[slot] &&
            poll(&(struct pollfd){server->connections[slot].fd, POLLIN | POLLRDHUP, 0}, 1, 0) > 0)
            return true;
    return streams_have_unwritten(&server->streams);
}

static void tell_supervisor(const struct server *server, char message)
{
    if (write(server->broker->config.files.control, &message, 1) != 1)
        _exit(1);
}

/* Kills a connection's process. An idle connection to a route gets a new process, and any other connection is reset. */
static void end_process(struct server *server, size_t slot)
{
    struct connection *connection = &server->connections[slot];
    kill(connection->pid, SIGKILL);
    waitpid(connection->pid, NULL, 0);
    if (server->broker->shared->is_idle[slot]) {
        const struct broker_route *route = &server->broker->config.routes[connection->route];
        connection->pid = fork_connection(server, slot, connection->fd, &route->route.url.server, route, false);
        if (connection->pid > 0)
            return;
    }
    reset_connection(server, connection);
    close(connection->fd);
    connection->pid = 0;
}

/*
 * A session's interpreter can keep a connection open, and that connection's process has a copy of the old
 * configuration, so it may have to be ended.
 */
static void renew_config(struct server *server, int fd)
{
    struct broker_config *config = &server->broker->config, new;
    struct error err;
    if (broker_read_config(&new, fd, &err) < 0 || new.route_count != config->route_count)
        _exit(1);
    bool keeps_connections = broker_config_keeps_connections(config, &new);
    arena_free(&server->renewed);
    server->renewed = new.arena;
    new.arena = config->arena;
    new.files = config->files;
    *config = new;
    for (size_t slot = 0; slot < CONNECTIONS_MAX; slot++)
        if (server->connections[slot].pid && (server->connections[slot].route >= 0 || !keeps_connections))
            end_process(server, slot);
    exchange_with_init(server, false);
    tell_supervisor(server, BROKER_READY);
}

/* From the first job on, connections are taken at any time, since a session's processes may outlive their job. */
static void begin_job(struct server *server)
{
    server->broker->shared->job += server->has_job;
    server->has_job = true;
}

static void receive_from_supervisor(struct server *server)
{
    char message;
    AUTO_CLOSE int fd = -1;
    if (receive_with_fds(server->broker->config.files.control, &message, 1, &fd, 1) != 1)
        _exit(0);
    if (message == BROKER_BEGIN_JOB)
        begin_job(server);
    else if (message == BROKER_RENEW)
        renew_config(server, fd);
    else
        server->settle_deadline = clock_now() + SETTLE_TIME;
}

static void serve_once(struct server *server, struct pollfd *watched, size_t count)
{
    bool settling = server->settle_deadline != 0, unsettled = settling && has_undelivered(server);
    watched[FRAMES].events = (short)(POLLIN | (server->link.out.length ? POLLOUT : 0));
    watched[STREAMS].events = link_has_room(&server->link) ? POLLIN : 0;
    int settling_timeout = unsettled ? SETTLE_TICK_MS : 0;
    int ready = poll(watched, count, settling ? settling_timeout : -1);
    if (settling && ((ready == 0 && !unsettled) || clock_now() >= server->settle_deadline)) {
        server->settle_deadline = 0;
        tell_supervisor(server, BROKER_SETTLED);
    }
    if (ready <= 0)
        return;
    if (watched[CONTROL].revents)
        receive_from_supervisor(server);
    if (watched[STREAMS].revents)
        streams_pump(&server->streams);
    if (watched[CHILDREN].revents)
        reap(server);
    if (watched[WATCHER].revents)
        note_attempt(server);
    for (size_t i = FIRST_LISTENER; i < count; i++)
        if (watched[i].revents)
            accept_from_gateway(server, watched[i].fd);
    exchange_with_init(server, watched[FRAMES].revents & ~POLLOUT);
}

void broker_serve(struct broker *broker)
{
    static struct server server;
    const struct broker_files *files = &broker->config.files;
    sigset_t child_ended;
    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_ended, NULL);
    server.broker = broker;
    /* The supervisor has done the greeting, and passes on only what concerns the network. */
    server.link = link_make(SIDE_HOST);
    server.link.control.state = CONTROL_NETWORKED;
    server.children = signalfd(-1, &child_ended, SFD_NONBLOCK);
    if (server.children < 0 || streams_begin(&server.streams, &server.link) < 0) {
        dprintf(files->control, "cannot wait for events: %s", strerror(errno));
        _exit(1);
    }

    const int fixed[] = {files->control, files->frames, server.streams.events, server.children, files->gateway.watcher};
    size_t count = FIRST_LISTENER + files->gateway.listener_count;
    struct pollfd *watched = xcalloc(count, sizeof(*watched));
    for (size_t i = 0; i < count; i++)
        watched[i] =
            (struct pollfd){i < FIRST_LISTENER ? fixed[i] : files->gateway.listeners[i - FIRST_LISTENER], POLLIN};
    tell_supervisor(&server, BROKER_READY);
    for (;;)
        serve_once(&server, watched, count);
}
