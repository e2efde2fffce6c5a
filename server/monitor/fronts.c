/* Starting fronts, and taking their calls. A front may have been taken over, so all that it sends is checked. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bundles/host_ids.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/sockets.h"
#include "runtime/wire/layout.h"
#include "server/monitor/monitor.h"

enum { STRANGERS_MAX = 32, START_SECONDS = 60, PEM_BYTES_MAX = 1 << 20, CHANNEL_BYTES = 4 << 20 };

static void drop_front(struct monitor *monitor, struct front *front)
{
    LIST_REMOVE(monitor->fronts, front);
    watch_close(monitor, &front->channel);
    free(front);
}

static bool is_sound(struct queued_request *request)
{
    struct request_message *message = &request->command.message;
    struct stat body;
    int type = 0;
    message->target[sizeof(message->target) - 1] = '\0';
    message->path[sizeof(message->path) - 1] = message->digest.hex[sizeof(message->digest.hex) - 1] = '\0';
    message->attributes.mode &= PERMISSION_BITS;
    if (request->body >= 0) {
        if (fstat(request->body, &body) < 0 || !S_ISREG(body.st_mode))
            return false;
        request->body_bytes = (uint64_t)body.st_size;
    }
    return message->operation < API_OPERATION_COUNT &&
           getsockopt(request->reply.fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) == 0 &&
           type == SOCK_SEQPACKET;
}

/*
 * Returns the token's digest, which is empty if there is no token, and erases the token: workers are forked from this
 * process. The front could hash it instead, but then whoever took a front over could log in with the policy's digests.
 */
static struct digest take_token(char token[TOKEN_BYTES_MAX + 1])
{
    size_t length = strnlen(token, TOKEN_BYTES_MAX);
    struct digest digest = length ? digest_of(token, length) : (struct digest){0};
    explicit_bzero(token, TOKEN_BYTES_MAX + 1);
    /* Hashing leaves copies on the stack and in registers. Hashing as many zeros overwrites those same places. */
    if (length)
        digest_of(token, length);
    return digest;
}

static void receive_request(struct monitor *monitor, struct watch *channel)
{
    static char packet[sizeof(struct request_message) + REQUEST_HEAD_MAX];
    struct front *front = OWNER_OF(channel, struct front, channel);
    int fds[REQUEST_FD_COUNT];
    ssize_t got = receive_with_fds(channel->fd, packet, sizeof(packet), fds, REQUEST_FD_COUNT);
    struct digest token = take_token(packet + offsetof(struct request_message, token));
    /* Descriptors that could not be taken are closed, which the front answers with an error. */
    if (got < 0 && (errno == EAGAIN || errno == EMSGSIZE))
        return;
    struct queued_request *request = xcalloc(1, sizeof(*request));
    *request = (struct queued_request){
        .reply.fd = fds[REQUEST_FD_REPLY], .body = fds[REQUEST_FD_BODY], .arrived = clock_now()};
    request->command.caller.uid = front->uid;
    request->token = token;
    bool whole = got >= (ssize_t)sizeof(struct request_message);
    if (whole) {
        memcpy(&request->command.message, packet, sizeof(struct request_message));
        buffer_append(&request->packed_head, packet + sizeof(struct request_message),
                      (size_t)got - sizeof(struct request_message));
    }
    if (whole && is_sound(request)) {
        request_dispatch(monitor, request);
        return;
    }
    bool idle = whole && request->command.message.operation == FRONT_IS_IDLE;
    bool needed = request->command.message.connections_taken != front->connections_given || front->uid < 0 ||
                  uid_is_known(monitor->policy, front->uid);
    if (!idle)
        log_event("error", "front_lost", KEYS("message", "a front ended or misbehaved; its connections are closed"));
    if (!idle || !needed)
        drop_front(monitor, front);
    queue_free(monitor, request);
}

static _Noreturn void become_front(const struct monitor *monitor, const struct front *front, int channel)
{
    struct arena arena = {0};
    const char *transport = front->uid >= 0 ? "unix" : monitor->key >= 0 ? "tls" : "tcp";
    const char *program = helper_path(&arena, "runtier-front");
    /* The key's file is opened anew, so that each front reads it from its start. */
    int given[] = {channel, -1, -1};
    for (int i = 1; i < 3 && front->uid < 0 && monitor->key >= 0; i++)
        given[i] =
            open(arena_format(&arena, "/proc/self/fd/%d", i == 1 ? monitor->certificate : monitor->key), O_RDONLY);
    for (size_t i = 0; i < COUNT_OF(given); i++)
        given[i] = given[i] < 0 ? -1 : fcntl(given[i], F_DUPFD, FRONT_KEY_FD + 1);
    close_all_except(given, COUNT_OF(given));
    for (int fd = 0; fd < FRONT_CHANNEL_FD; fd++)
        open("/dev/null", O_RDWR);
    for (int i = 0; i < (int)COUNT_OF(given) && given[i] >= 0; i++) {
        dup2(given[i], FRONT_CHANNEL_FD + i);
        close(given[i]);
    }
    reset_signals();
    setsid();
    const char *const *argv =
        KEYS(program, transport, arena_format(&arena, "%u", monitor->first_front_id + front->slot));
    execve(program, (char *const *)argv, (char *const[]){NULL});
    struct error err;
    error_set_errno(&err, "cannot execute %.300s", program);
    write_all(FRONT_CHANNEL_FD, &err, sizeof(err));
    _exit(EXIT_CANNOT_RUN);
}

/* This is the one wait that the monitor allows itself: a few milliseconds, before the front has read anything. */
static int start_front(struct monitor *monitor, struct front *front, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return fail_errno(err, "cannot make a socket");
    AUTO_CLOSE int ours = ends[0];
    setsockopt(ours, SOL_SOCKET, SO_SNDBUFFORCE, &(int){CHANNEL_BYTES}, sizeof(int));
    pid_t child = children_fork(monitor);
    if (child == 0)
        become_front(monitor, front, ends[1]);
    close_fd(&ends[1]);
    if (child < 0)
        return fail_errno(err, "cannot start a front");
    if (poll(&(struct pollfd){ours, POLLIN, 0}, 1, START_SECONDS * 1000) <= 0 ||
        read(ours, err, sizeof(*err)) != (ssize_t)sizeof(*err)) {
        kill(child, SIGKILL);
        return fail(err, ERROR_SYSTEM, "runtier-front did not start; install runtier and libmicrohttpd again");
    }
    if (err->code != ERROR_NONE)
        return -1;
    front->channel = (struct watch){take_fd(&ours), receive_request};
    return 0;
}

struct front *front_for(struct monitor *monitor, int64_t uid, struct error *err)
{
    static unsigned started;
    for (struct front *front = monitor->fronts; front; front = front->next)
        if (front->uid == uid)
            return front;
    size_t strangers = 0;
    for (struct front *front = monitor->fronts; front; front = front->next)
        strangers += front->uid >= 0 && !uid_is_known(monitor->policy, front->uid);
    if (uid >= 0 && strangers >= STRANGERS_MAX && !uid_is_known(monitor->policy, uid)) {
        error_set(err, ERROR_BUSY, "%d users whom the policy does not name are connected already", STRANGERS_MAX);
        return NULL;
    }
    struct front *front = xcalloc(1, sizeof(*front));
    *front = (struct front){monitor->fronts, .uid = uid, .slot = started++ % host_ids_per_block()};
    if (start_front(monitor, front, err) < 0) {
        free(front);
        return NULL;
    }
    watch_add(monitor, &front->channel, EPOLLIN);
    return monitor->fronts = front;
}

static int copy_into_memory(const char *path, int *fd, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    if (read_file(AT_FDCWD, path, PEM_BYTES_MAX, &text, err) < 0)
        return -1;
    *fd = memfd_create("pem", MFD_CLOEXEC);
    int written = *fd < 0 ? -1 : write_all(*fd, text.data, text.length);
    /* Workers are copies of this process. */
    if (text.data)
        explicit_bzero(text.data, text.length);
    return written < 0 ? fail_errno(err, "cannot hold %.300s", path) : 0;
}

int fronts_open(struct monitor *monitor, struct error *err)
{
    const struct serve_options *options = monitor->options;
    if ((monitor->id_lock = host_ids_take(&monitor->engine.state, &monitor->first_front_id, err)) < 0 ||
        (options->tls_key && (copy_into_memory(options->tls_certificate, &monitor->certificate, err) < 0 ||
                              copy_into_memory(options->tls_key, &monitor->key, err) < 0)))
        return -1;
    /* Started now, so that a fault in the install or the key stops the server instead of each connection. */
    return front_for(monitor, geteuid(), err) && (!options->listen || front_for(monitor, -1, err)) ? 0 : -1;
}

void fronts_close(struct monitor *monitor)
{
    while (monitor->fronts)
        drop_front(monitor, monitor->fronts);
}
