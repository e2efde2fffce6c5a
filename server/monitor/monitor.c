/* The monitor's start, its event loop, and signals. */
#include "server/monitor/monitor.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/table.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/sockets.h"
#include "runtime/base/version.h"
#include "runtime/policy/exposure.h"

void watch_add(struct monitor *monitor, struct watch *watch, uint32_t events)
{
    epoll_ctl(monitor->epoll, EPOLL_CTL_ADD, watch->fd, &(struct epoll_event){events, {.ptr = watch}});
}

void watch_close(struct monitor *monitor, struct watch *watch)
{
    /* Closing is not enough while another process has a copy. */
    epoll_ctl(monitor->epoll, EPOLL_CTL_DEL, watch->fd, NULL);
    close_fd(&watch->fd);
}

static void tell_systemd(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    AUTO_CLOSE int manager = path ? unix_connect(path, SOCK_DGRAM) : -1;
    if (manager >= 0)
        send_with_fds(manager, state, strlen(state), NULL, 0);
}

static void free_policy(struct policy *policy)
{
    if (policy)
        policy_free(policy);
    free(policy);
}

static struct policy *load_policy(const struct monitor *monitor, struct error *err)
{
    struct policy *policy = xcalloc(1, sizeof(*policy));
    const struct engine *engine = &monitor->engine;
    if (policy_load(policy, monitor->options->policy_path, backend_table, err) < 0 ||
        exposure_check(policy, &(struct role){0}, engine->state_path, &engine->mounts, err) < 0) {
        free_policy(policy);
        return NULL;
    }
    capacity_fit(monitor, &policy->server);
    for (size_t i = 0; i < policy->warnings.count; i++)
        log_event("warning", "policy", KEYS("message", policy->warnings.items[i]));
    return policy;
}

/* Workers are sent the text that was checked here, since the file may have changed again. */
static int share_policy(struct monitor *monitor, const struct policy *policy, struct error *err)
{
    AUTO_CLOSE int file = memfd_create("policy", MFD_CLOEXEC);
    if (file < 0 || write_all(file, policy->text.data, policy->text.length) < 0)
        return fail_errno(err, "cannot copy the policy for the sessions");
    close_fd(&monitor->policy_text);
    monitor->policy_text = take_fd(&file);
    return 0;
}

static void reload(struct monitor *monitor)
{
    struct error err;
    struct policy *policy = load_policy(monitor, &err);
    if (!policy || share_policy(monitor, policy, &err) < 0) {
        free_policy(policy);
        log_event("error", "reload_failed", KEYS("message", err.message, "policy_sha256", monitor->policy->digest.hex));
        return;
    }
    pools_close(monitor);
    free_policy(monitor->policy);
    monitor->policy = policy;
    if (!monitor->drain_deadline)
        pools_open(monitor);
    for (struct queued_request *request = monitor->queue; request; request = request->next)
        queue_route(monitor, request, &(struct digest){0});
    sessions_review(monitor);
    log_event("info", "reloaded", KEYS("policy_sha256", policy->digest.hex));
}

/* A second signal ends the wait. */
void begin_drain(struct monitor *monitor)
{
    bool again = monitor->drain_deadline != 0;
    bool at_once = again || monitor->options->is_private;
    monitor->drain_deadline =
        clock_now() + (at_once ? 0 : (int64_t)monitor->policy->server.drain_timeout_ms * MILLISECOND);
    if (again)
        return;
    tell_systemd("STOPPING=1");
    listeners_close(monitor);
    pools_close(monitor);
    log_event("info", "draining", KEYS(NULL));
}

static void take_signal(struct monitor *monitor, struct watch *watch)
{
    struct signalfd_siginfo received;
    if (read(watch->fd, &received, sizeof(received)) != (ssize_t)sizeof(received))
        return;
    if (received.ssi_signo == SIGHUP)
        reload(monitor);
    else if (received.ssi_signo != SIGCHLD)
        begin_drain(monitor);
    children_reap(monitor);
}

static int64_t drain_tick(struct monitor *monitor)
{
    static const struct error stopping = {ERROR_SERVER_UNAVAILABLE, "the server stopped before the request's turn"};
    if (!monitor->drain_deadline)
        return NEVER;
    bool overdue = clock_now() >= monitor->drain_deadline;
    while (overdue && monitor->queue)
        queue_refuse(monitor, monitor->queue, &stopping);
    for (struct worker *worker = monitor->workers; worker && !monitor->queue; worker = worker->next) {
        if (worker->session && (overdue || !worker->request))
            session_end(monitor, worker->session, "the server stopped");
        else if (overdue)
            worker_dismiss(worker);
    }
    return overdue ? NEVER : monitor->drain_deadline;
}

static void run_loop(struct monitor *monitor)
{
    for (;;) {
        const int64_t deadlines[] = {drain_tick(monitor), admission_tick(monitor), pools_tick(monitor),
                                     keys_tick(monitor), listeners_tick(monitor)};
        if (monitor->drain_deadline && !monitor->workers && !monitor->queue &&
            (!monitor->unread || deadlines[0] == NEVER))
            return;
        int64_t next = NEVER;
        for (size_t i = 0; i < COUNT_OF(deadlines); i++)
            next = MIN(next, deadlines[i]);
        struct epoll_event event;
        if (epoll_wait(monitor->epoll, &event, 1, next == NEVER ? -1 : clock_ms_until(next)) == 1)
            ((struct watch *)event.data.ptr)->handle(monitor, event.data.ptr);
    }
}

static int prepare_process(struct monitor *monitor, struct error *err)
{
    struct rlimit open_files;
    if (getrlimit(RLIMIT_NOFILE, &open_files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){open_files.rlim_max, open_files.rlim_max});
    sigset_t handled;
    sigemptyset(&handled);
    for (const int *number = (const int[]){SIGHUP, SIGTERM, SIGINT, SIGCHLD, 0}; *number; number++)
        sigaddset(&handled, *number);
    sigprocmask(SIG_BLOCK, &handled, NULL);
    monitor->signals = (struct watch){signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK), take_signal};
    if (monitor->signals.fd < 0 || (monitor->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return fail_errno(err, "cannot set up the server's event loop");
    watch_add(monitor, &monitor->signals, EPOLLIN);
    return 0;
}

/* The shell that starts a server may hold a caller's token, which workers would inherit. A secret may need it. */
static void erase_own_token(const struct policy *policy)
{
    for (size_t i = 0; i < policy->secret_names.count; i++) {
        const char *variable = policy->secrets[i].source.variable;
        if (variable && strcmp(variable, "RUNTIER_TOKEN") == 0)
            return;
    }
    erase_variable("RUNTIER_TOKEN");
}

static int start(struct monitor *monitor, struct error *err)
{
    struct engine *engine = &monitor->engine;
    struct error left;
    size_t cleared = 0;
    if (engine_survey(engine, monitor->options->state_path, err) < 0 || prepare_process(monitor, err) < 0 ||
        !(monitor->policy = load_policy(monitor, err)) || engine_open(engine, monitor->policy, err) < 0 ||
        listeners_open(monitor, err) < 0 || keys_open(monitor, err) < 0 || fronts_open(monitor, err) < 0)
        return -1;
    if (backends_sweep(&engine->mounts, &engine->audit, &cleared, &left) < 0)
        log_event("warning", "leftovers", KEYS("message", left.message));
    /* From here on only workers write to it, each through a lock of its own. */
    audit_close(&engine->audit);
    erase_own_token(monitor->policy);
    pools_open(monitor);
    return monitor->options->is_private ? private_begin(monitor, err) : 0;
}

int serve(const struct serve_options *options, struct error *err)
{
    struct serve_options own = *options;
    if (options->is_private) {
        own.socket_path = private_socket_name();
        options = &own;
        unsetenv("NOTIFY_SOCKET");
        log_only_problems();
    }
    struct monitor monitor = {options,           .policy_text = -1, .local_listener.fd = -1, .tcp_listener.fd = -1,
                              .certificate = -1, .key = -1};
    int outcome = start(&monitor, err);
    if (outcome == 0) {
        log_event("info", "listening",
                  KEYS("version", RUNTIER_VERSION, "policy_sha256", monitor.policy->digest.hex,
                       options->socket_path ? "socket" : NULL, options->socket_path));
        tell_systemd("READY=1");
        run_loop(&monitor);
    }
    listeners_close(&monitor);
    fronts_close(&monitor);
    children_close(&monitor);
    keys_close(&monitor);
    engine_close(&monitor.engine);
    close_fd(&monitor.policy_text);
    free_policy(monitor.policy);
    if (outcome == 0)
        log_event("info", "stopped", KEYS(NULL));
    return outcome;
}
