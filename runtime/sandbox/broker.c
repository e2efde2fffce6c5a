#include "runtime/sandbox/broker.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/sockets.h"
#include "runtime/wire/layout.h"

#define RENEWAL_PATIENCE (20 * SECOND)
#define LOCK_PATIENCE (5 * SECOND)

bool broker_needs_proxy(const struct sandbox_plan *plan, bool has_veth)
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

static int make_sockets(struct broker_process *broker, struct broker_start *start)
{
    if (make_pair(SOCK_SEQPACKET, &broker->control, &start->files.control) < 0 ||
        make_pair(SOCK_STREAM, &broker->frames, &start->files.frames) < 0 ||
        (broker->connection_log = memfd_create("connection-log", MFD_CLOEXEC | MFD_ALLOW_SEALING)) < 0 ||
        ftruncate(broker->connection_log, sizeof(struct connection_log)) < 0 ||
        fcntl(broker->connection_log, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0 ||
        (start->files.connection_log = fcntl(broker->connection_log, F_DUPFD_CLOEXEC, 0)) < 0)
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
    AUTO_CLOSE int file = memfd_create("broker-config", MFD_CLOEXEC);
    if (file < 0 || write_all(file, text.data, text.length) < 0 || lseek(file, 0, SEEK_SET) < 0)
        return fail_errno(err, "cannot write the broker's configuration");
    return take_fd(&file);
}

int broker_prepare(struct broker_process *broker, struct broker_start *start, const struct sandbox_plan *plan,
                   const struct secrets *secrets, uint32_t user, struct error *err)
{
    broker->has_proxy = broker_needs_proxy(plan, start->files.gateway.sandbox_namespace >= 0);
    if (make_sockets(broker, start) < 0)
        return fail_errno(err, "cannot make the broker's sockets");
    start->config = make_broker_config(plan, secrets, user, &start->files, err);
    return start->config < 0 ? -1 : 0;
}

static _Noreturn void become_broker(const struct broker_start *start, const char *program)
{
    const struct broker_files *files = &start->files;
    const int fixed[] = {0, 1, 2, files->control, files->frames, files->connection_log, files->gateway.watcher};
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

pid_t broker_spawn(const struct broker_start *start)
{
    CLEANUP(arena_free) struct arena arena = {0};
    pid_t child = start->config >= 0 ? fork() : -1;
    if (child == 0)
        become_broker(start, helper_path(&arena, "runtier-egress"));
    return child;
}

void broker_start_close(struct broker_start *start)
{
    close_fd(&start->files.control);
    close_fd(&start->files.frames);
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

int broker_await(struct broker_process *broker, int64_t deadline, struct error *err)
{
    char reply[ERROR_MESSAGE_MAX / 2] = "";
    if (broker->control < 0)
        return 0;
    if (wait_for(broker->control, POLLIN, deadline) && recv(broker->control, reply, sizeof(reply) - 1, 0) == 1 &&
        reply[0] == BROKER_READY)
        return 0;
    return fail(err, ERROR_SANDBOX_FAILED, "the network's broker did not start: %s",
                reply[0] ? reply : "check that libcurl is installed");
}

void broker_lose(struct broker_process *broker)
{
    close_fd(&broker->control);
    close_fd(&broker->frames);
}

void broker_close(struct broker_process *broker)
{
    broker_lose(broker);
    close_fd(&broker->connection_log);
}

static bool has_answered(const struct broker_process *broker, char expected, int64_t deadline)
{
    char reply = 0;
    return wait_for(broker->control, POLLIN, deadline) && recv(broker->control, &reply, 1, 0) == 1 && reply == expected;
}

bool broker_is_alive(const struct broker_process *broker)
{
    return broker->connection_log < 0 ||
           (broker->control >= 0 && poll(&(struct pollfd){broker->control, 0, 0}, 1, 0) == 0);
}

int broker_renew(struct broker_process *broker, const struct sandbox_plan *plan, const struct secrets *secrets,
                 struct error *err)
{
    if (broker->control < 0)
        return 0;
    AUTO_CLOSE int config = make_broker_config(plan, secrets, 0, NULL, err);
    if (config < 0)
        return -1;
    if (send_with_fds(broker->control, &(char){BROKER_RENEW}, 1, &config, 1) != 1 ||
        !has_answered(broker, BROKER_READY, clock_now() + RENEWAL_PATIENCE))
        broker_lose(broker);
    return 0;
}

/* The broker's processes hold the same lock, briefly, while they add an entry. */
static int lock_log(const struct broker_process *broker, short type)
{
    int64_t began = clock_now();
    while (fcntl(broker->connection_log, F_SETLK, &(struct flock){.l_type = type, .l_len = 1}) < 0) {
        if (clock_now() >= began + LOCK_PATIENCE)
            return -1;
        clock_back_off(began);
    }
    return 0;
}

void broker_take_log(struct broker_process *broker, const struct secrets *secrets, struct result *result)
{
    if (broker->connection_log < 0)
        return;
    struct connection_log *log = arena_alloc(&result->arena, 1, sizeof(*log));
    if (broker->control >= 0 && lock_log(broker, F_WRLCK) < 0)
        broker_lose(broker);
    if (pread(broker->connection_log, log, sizeof(*log), 0) < 0 ||
        fallocate(broker->connection_log, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, sizeof(*log)) < 0)
        broker_lose(broker);
    lock_log(broker, F_UNLCK);
    connection_log_clean(log, &secrets->mask);
    result->network = log;
    result->broker_lost = broker->control < 0;
}
