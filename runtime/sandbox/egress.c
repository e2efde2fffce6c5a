#include "runtime/sandbox/egress.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/sockets.h"
#include "runtime/sandbox/lease.h"
#include "runtime/wire/layout.h"
#include "runtime/wire/tunnel.h"

/* Well above the time that the broker gives itself. */
#define SETTLE_PATIENCE (20 * SECOND)

enum { BACKLOG_BYTES = 256 << 10, BACKLOG_BYTES_MAX = 64 << 20 };

bool egress_needs_proxy(const struct sandbox_plan *plan, bool has_veth)
{
    for (size_t i = 0; !has_veth && i < plan->network.count; i++)
        if (plan->network.items[i].kind == DESTINATION_RANGE)
            return true;
    return false;
}

static int make_pair(int type, int *ours, int *theirs)
{
    int ends[2];
    if (socketpair(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    *ours = ends[0];
    *theirs = ends[1];
    return 0;
}

static int make_channels(struct egress *egress, struct broker_start *start)
{
    if (make_pair(SOCK_SEQPACKET, &egress->control, &start->files.control) < 0 ||
        make_pair(SOCK_STREAM, &egress->tunnel, &start->files.tunnel) < 0 ||
        (egress->connection_log = memfd_create("ledger", MFD_CLOEXEC | MFD_ALLOW_SEALING)) < 0 ||
        ftruncate(egress->connection_log, sizeof(struct connection_log)) < 0 ||
        fcntl(egress->connection_log, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0 ||
        (start->files.connection_log = fcntl(egress->connection_log, F_DUPFD_CLOEXEC, 0)) < 0)
        return -1;
    return 0;
}

/* Returns a memory file. */
static int make_broker_config(const struct sandbox_plan *plan, const struct secrets *secrets, uint32_t user,
                              const struct broker_files *files, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    if (broker_config_write(&text, plan, secrets, user, files, err) < 0)
        return -1;
    AUTO_CLOSE int file = memfd_create("charter", MFD_CLOEXEC);
    if (file < 0 || write_all(file, text.data, text.length) < 0 || lseek(file, 0, SEEK_SET) < 0)
        return fail_errno(err, "cannot write the broker's charter");
    return take_fd(&file);
}

int egress_prepare(struct egress *egress, struct broker_start *start, struct launch *launch, const struct state *state,
                   struct error *err)
{
    const struct sandbox_plan *plan = launch->plan;
    if (!plan_needs_broker(plan))
        return 0;
    bool has_veth = plan->network.count && backend_takes_veth(launch->class, launch->program, state);
    egress->has_proxy = egress_needs_proxy(plan, has_veth);
    if (make_channels(egress, start) < 0)
        return fail_errno(err, "cannot make the broker's channels");
    if (has_veth) {
        if (gateway_open(&start->files.gateway, &plan->network, err) < 0)
            return -1;
        /* To the runtime, process 1 is the keeper. */
        snprintf(start->namespace_path, sizeof(start->namespace_path), "/proc/1/fd/%d",
                 start->files.gateway.sandbox_namespace);
        launch->network_namespace = start->namespace_path;
    }
    start->config =
        make_broker_config(plan, launch->secrets, broker_host_id(launch->first_host_id), &start->files, err);
    return start->config < 0 ? -1 : 0;
}

static _Noreturn void become_broker(const struct broker_start *start, const char *program)
{
    const struct broker_files *files = &start->files;
    const int fixed[] = {0, 1, 2, files->control, files->tunnel, files->connection_log, files->gateway.watcher};
    size_t count = COUNT_OF(fixed) + files->gateway.listener_count;
    int *kept = xcalloc(count, sizeof(int)), null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    reset_signals();
    if (null >= 0 && dup2(start->config, 0) >= 0 && dup2(null, 1) >= 0 && dup2(null, 2) >= 0) {
        for (size_t i = 0; i < count; i++) {
            kept[i] = i < COUNT_OF(fixed) ? fixed[i] : files->gateway.listeners[i - COUNT_OF(fixed)];
            fcntl(kept[i], F_SETFD, 0);
        }
        close_all_except(kept, count);
        execve(program, (char *const[]){"runtier-egress", NULL}, (char *const[]){NULL});
    }
    dprintf(files->control, "cannot run %.300s: %s; run make, or install runtier again", program, strerror(errno));
    _exit(EXIT_CANNOT_RUN);
}

void broker_spawn(const struct broker_start *start)
{
    CLEANUP(arena_free) struct arena arena = {0};
    if (start->config >= 0 && fork() == 0)
        become_broker(start, helper_path(&arena, "runtier-egress"));
}

void broker_start_close(struct broker_start *start)
{
    close_fd(&start->files.control);
    close_fd(&start->files.tunnel);
    close_fd(&start->files.connection_log);
    close_fd(&start->config);
    gateway_close(&start->files.gateway);
}

static bool wait_for(int fd, short events, int64_t deadline)
{
    while (clock_now() < deadline)
        if (poll(&(struct pollfd){fd, events, 0}, 1, clock_ms_until(deadline)) > 0)
            return true;
    return false;
}

int egress_await(struct egress *egress, int64_t deadline, struct error *err)
{
    char said[ERROR_MESSAGE_MAX / 2] = "";
    if (egress->control < 0)
        return 0;
    if (wait_for(egress->control, POLLIN, deadline) && recv(egress->control, said, sizeof(said) - 1, 0) == 1 &&
        said[0] == BROKER_READY)
        return 0;
    return fail(err, ERROR_SANDBOX_FAILED, "the network's broker did not start: %s",
                said[0] ? said : "check that libcurl is installed");
}

void egress_close(struct egress *egress)
{
    close_fd(&egress->control);
    close_fd(&egress->tunnel);
    close_fd(&egress->connection_log);
    buffer_free(&egress->to_broker);
}

/* A request's own variable wins. */
static void add_variable(const struct plan *plan, const char *name, const char *value, struct buffer *to_init)
{
    AUTO_FREE char *variable = xformat("%s=%s", name, value);
    if (plan_find_variable(&plan->process, name) < 0)
        frame_append_text(to_init, FRAME_ENV, variable);
}

static void add_proxy_variables(const struct plan *plan, struct buffer *to_init)
{
    AUTO_FREE char *url = xformat("http://127.0.0.1:%d", LOCAL_PROXY_PORT);
    for (const char *const *name = KEYS("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"); *name; name++)
        add_variable(plan, *name, url, to_init);
    for (const char *const *name = KEYS("no_proxy", "NO_PROXY"); *name; name++)
        add_variable(plan, *name, "localhost,127.0.0.1,::1", to_init);
}

void egress_add_variables(const struct egress *egress, const struct plan *plan, const struct secrets *secrets,
                          struct buffer *to_init)
{
    unsigned port = LOCAL_FIRST_ROUTE_PORT;
    for (size_t i = 0; i < secrets->count; i++) {
        const struct secret *secret = secrets->items[i].secret;
        if (!secret->route)
            continue;
        AUTO_FREE char *url = xformat("http://127.0.0.1:%u", port++);
        add_variable(plan, secret->variable, url, to_init);
    }
    if (egress->has_proxy)
        add_proxy_variables(plan, to_init);
}

/* Without its control socket, a broker exits. */
static void lose_broker(struct egress *egress)
{
    close_fd(&egress->control);
    close_fd(&egress->tunnel);
    buffer_free(&egress->to_broker);
}

static bool has_answered(const struct egress *egress, char expected, int64_t deadline)
{
    char reply = 0;
    return wait_for(egress->control, POLLIN, deadline) && recv(egress->control, &reply, 1, 0) == 1 && reply == expected;
}

bool egress_is_alive(const struct egress *egress)
{
    return egress->connection_log < 0 ||
           (egress->control >= 0 && poll(&(struct pollfd){egress->control, 0, 0}, 1, 0) == 0);
}

int egress_renew(struct egress *egress, const struct sandbox_plan *plan, const struct secrets *secrets,
                 struct error *err)
{
    if (egress->control < 0)
        return 0;
    AUTO_CLOSE int config = make_broker_config(plan, secrets, 0, NULL, err);
    if (config < 0)
        return -1;
    if (send_with_fds(egress->control, &(char){BROKER_RENEW}, 1, &config, 1) != 1 ||
        !has_answered(egress, BROKER_READY, clock_now() + SETTLE_PATIENCE))
        lose_broker(egress);
    return 0;
}

void egress_begin_job(struct egress *egress, const struct plan *plan, const struct secrets *secrets,
                      struct buffer *to_init)
{
    if (egress->connection_log < 0)
        return;
    AUTO_BUFFER struct buffer ports = {0};
    uint16_t port = LOCAL_FIRST_ROUTE_PORT;
    for (size_t i = 0; i < secrets->count; i++) {
        if (secrets->items[i].secret->route) {
            buffer_append(&ports, &port, sizeof(port));
            port++;
        }
    }
    if (egress->has_proxy)
        buffer_append(&ports, &(uint16_t){LOCAL_PROXY_PORT}, sizeof(uint16_t));
    egress_add_variables(egress, plan, secrets, to_init);
    frame_append(to_init, FRAME_NETWORK, NULL, 0, ports.data, ports.length);
    if (send(egress->control, &(char){BROKER_BEGIN_JOB}, 1, MSG_NOSIGNAL) != 1)
        lose_broker(egress);
    if (egress->tunnel < 0)
        frame_append_empty(to_init, FRAME_TUNNEL);
    else /* A job must find a connection that has ended since the last one closed, before it writes to that. */
        egress_handle(egress, POLLIN, to_init);
}

void egress_take_frame(struct egress *egress, const struct frame *frame)
{
    /* Only a job that is being stopped is read beyond the backlog, and only a lying init gets this far beyond it. */
    if (egress->to_broker.length > BACKLOG_BYTES_MAX)
        lose_broker(egress);
    if (egress->tunnel >= 0)
        buffer_append(&egress->to_broker, frame->payload, frame->length);
}

bool egress_is_backed_up(const struct egress *egress)
{
    return egress->to_broker.length > BACKLOG_BYTES;
}

struct pollfd egress_watch(const struct egress *egress, const struct buffer *to_init)
{
    short events =
        (short)((to_init->length < FRAME_CHUNK_BYTES ? POLLIN : 0) | (egress->to_broker.length ? POLLOUT : 0));
    return (struct pollfd){events ? egress->tunnel : -1, events, 0};
}

static bool push(struct egress *egress)
{
    ssize_t sent = send(egress->tunnel, egress->to_broker.data, egress->to_broker.length, MSG_NOSIGNAL);
    buffer_drop_front(&egress->to_broker, sent > 0 ? (size_t)sent : 0);
    return sent >= 0 || errno == EAGAIN || errno == EINTR;
}

void egress_handle(struct egress *egress, short events, struct buffer *to_init)
{
    char chunk[FRAME_CHUNK_BYTES];
    ssize_t got = events & POLLIN ? read(egress->tunnel, chunk, sizeof(chunk)) : 0;
    if (got > 0)
        frame_append(to_init, FRAME_TUNNEL, NULL, 0, chunk, (size_t)got);
    if ((events & (POLLHUP | POLLERR)) || ((events & POLLOUT) && !push(egress))) {
        lose_broker(egress);
        frame_append_empty(to_init, FRAME_TUNNEL);
    }
}

static bool settle(struct egress *egress)
{
    int64_t deadline = clock_now() + SETTLE_PATIENCE;
    while (egress->to_broker.length)
        if (!wait_for(egress->tunnel, POLLOUT, deadline) || !push(egress))
            return false;
    return send(egress->control, &(char){BROKER_SETTLE}, 1, MSG_NOSIGNAL) == 1 &&
           has_answered(egress, BROKER_SETTLED, deadline);
}

void egress_end_job(struct egress *egress, const struct secrets *secrets, bool settles, struct result *result)
{
    if (egress->connection_log < 0)
        return;
    if (settles && egress->control >= 0 && !settle(egress))
        lose_broker(egress);
    struct connection_log *connection_log = arena_alloc(&result->arena, 1, sizeof(*connection_log));
    if (pread(egress->connection_log, connection_log, sizeof(*connection_log), 0) < 0 ||
        fallocate(egress->connection_log, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, sizeof(*connection_log)) < 0)
        lose_broker(egress);
    connection_log_clean(connection_log, &secrets->mask);
    result->network = connection_log;
    result->broker_lost = egress->control < 0;
}
