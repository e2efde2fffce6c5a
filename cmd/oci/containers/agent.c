/* The guest manager, which is the child of a stand-in and drives the runtime. See stand_in.h. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cmd/oci/containers/children.h"
#include "cmd/oci/containers/console.h"
#include "cmd/oci/containers/stand_in.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/wire/layout.h"

enum { ORDER_WAIT_MS = 5000, LAST_OUTPUT_SECONDS = 10 };

struct agent {
    struct guest *guest;
    const struct guest_operations *operations;
    int link, listener, signals;
    bool started, paused;
    int exit_code; /* -1 while the guest lives */
};

static int mark(const struct agent *agent, const char *name, struct error *err)
{
    return create_file(AT_FDCWD, container_file(agent->guest->container, name), 0600, "", 0, err);
}

static int set_paused(struct agent *agent, bool paused, struct error *err)
{
    if (!agent->started || agent->paused == paused)
        return fail(err, ERROR_INVALID_REQUEST, paused ? "container not running" : "container not paused");
    if (agent->operations->set_paused(agent->guest, paused, err) < 0)
        return -1;
    agent->paused = paused;
    unlink(container_file(agent->guest->container, PAUSED_MARK));
    return paused ? mark(agent, PAUSED_MARK, err) : 0;
}

static void reap(struct agent *agent)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (int stream = 0; stream < 3; stream++)
            if (pid == agent->guest->copiers[stream])
                agent->guest->copiers[stream] = 0;
        if (pid == agent->guest->waiter) {
            agent->guest->waiter = 0;
            agent->exit_code = agent->exit_code < 0 ? exit_code_of(status) : agent->exit_code;
        }
    }
}

static int deliver(struct agent *agent, int number, bool all, struct error *err)
{
    if (!agent->started) {
        if (number == SIGKILL || number == SIGTERM || number == SIGINT || number == SIGHUP || number == SIGQUIT)
            agent->exit_code = EXIT_SIGNAL_BASE + number;
        return 0;
    }
    if (agent->paused && number == SIGKILL)
        set_paused(agent, false, err);
    if (number == 0 || agent->operations->signal(agent->guest, number, all, err) == 0)
        return 0;
    /* A signal that ends the sandbox may do so before the runtime gets its reply, which is not a failure. */
    if (agent->guest->waiter > 0 && child_ends_by(agent->guest->waiter, clock_now() + SECOND))
        return 0;
    return -1;
}

static int start(struct agent *agent, struct error *err)
{
    if (agent->started)
        return fail(err, ERROR_INVALID_REQUEST, "cannot start an already running container");
    if (agent->operations->start(agent->guest, err) < 0)
        return -1;
    agent->started = true;
    release_stdio();
    return mark(agent, STARTED_MARK, err);
}

static void answer_order(struct agent *agent)
{
    AUTO_CLOSE int caller = accept4(agent->listener, NULL, NULL, SOCK_CLOEXEC);
    struct order order;
    struct error err = {0};
    if (caller < 0 || poll(&(struct pollfd){caller, POLLIN, 0}, 1, ORDER_WAIT_MS) <= 0 ||
        recv(caller, &order, sizeof(order), 0) != (ssize_t)sizeof(order))
        return;
    int outcome;
    if (order.kind == ORDER_START)
        outcome = start(agent, &err);
    else if (order.kind == ORDER_PAUSE || order.kind == ORDER_RESUME)
        outcome = set_paused(agent, order.kind == ORDER_PAUSE, &err);
    else
        outcome = deliver(agent, order.signal, order.kind == ORDER_SIGNAL_ALL, &err);
    if (outcome == 0)
        err.code = ERROR_NONE;
    send(caller, &err, sizeof(err), MSG_NOSIGNAL);
}

static void hear_stand_in(struct agent *agent)
{
    struct error ignored;
    int number;
    if (recv(agent->link, &number, sizeof(number), 0) == (ssize_t)sizeof(number)) {
        deliver(agent, number, false, &ignored);
        return;
    }
    close_fd(&agent->link);
    if (deliver(agent, SIGKILL, false, &ignored) < 0)
        agent->exit_code = EXIT_SIGNAL_BASE + SIGKILL;
}

static void serve(struct agent *agent)
{
    const int sources[] = {agent->signals, agent->link, agent->listener};
    AUTO_CLOSE int wake = epoll_create1(EPOLL_CLOEXEC);
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        epoll_ctl(wake, EPOLL_CTL_ADD, sources[i], &(struct epoll_event){.events = EPOLLIN});
    for (reap(agent); agent->exit_code < 0; reap(agent)) {
        if (agent->operations->serve && (agent->exit_code = agent->operations->serve(agent->guest, wake)) >= 0)
            return;
        struct pollfd events[] = {{agent->signals, POLLIN, 0}, {agent->link, POLLIN, 0}, {agent->listener, POLLIN, 0}};
        struct signalfd_siginfo signal;
        if (poll(events, COUNT_OF(events), agent->operations->serve ? 0 : -1) <= 0)
            continue;
        if (events[0].revents && read(agent->signals, &signal, sizeof(signal)) > 0) {
            if (signal.ssi_signo == SIGWINCH && agent->started && agent->operations->resize)
                agent->operations->resize(agent->guest);
        } else if (events[1].revents) {
            hear_stand_in(agent);
        } else if (events[2].revents) {
            answer_order(agent);
        }
    }
}

static int begin(struct agent *agent, struct error *err)
{
    const struct container *container = agent->guest->container;
    sigset_t heard;
    sigemptyset(&heard);
    sigaddset(&heard, SIGCHLD);
    sigaddset(&heard, SIGWINCH);
    if (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ||
        (agent->signals = signalfd(-1, &heard, SFD_CLOEXEC)) < 0)
        return fail_errno(err, "cannot set up the container's stand-in");
    /*
     * With a terminal, stdio is the engine's pipes for the runtime's own errors. The engine reads them until they are
     * closed.
     */
    if (agent->guest->console_socket)
        release_stdio();
    if (agent->guest->process) {
        agent->started = true;
        int outcome = agent->operations->exec(agent->guest, err);
        release_stdio();
        return outcome;
    }
    if (hold_lock(container, AGENT_LOCK, err) < 0)
        return -1;
    if ((agent->listener = listen_at(container_file(container, AGENT_SOCKET), SOCK_SEQPACKET)) < 0)
        return fail_errno(err, "cannot listen in %.500s", container->path);
    return agent->operations->create(agent->guest, err);
}

/* conmon stops reading when the stand-in exits, so the last output must be copied before then. */
static void finish_copying(const struct guest *guest)
{
    int64_t deadline = clock_now() + LAST_OUTPUT_SECONDS * SECOND;
    for (int stream = 0; stream < 3; stream++) {
        pid_t copier = guest->copiers[stream];
        if (copier > 0 && stream == 0)
            kill(copier, SIGKILL);
        else if (copier > 0)
            child_ends_by(copier, deadline);
    }
}

/* runsc mistakes a helper process of its own that has not been reaped for one that is still running. */
static void await_children(int signals, int64_t deadline)
{
    struct signalfd_siginfo signal;
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) >= 0;)
        if (pid == 0 && (poll(&(struct pollfd){signals, POLLIN, 0}, 1, clock_ms_until(deadline)) <= 0 ||
                         read(signals, &signal, sizeof(signal)) < 0))
            return;
}

int agent_main(struct guest *guest, const struct guest_operations *operations, int link)
{
    struct agent agent = {guest, operations, link, -1, -1, .exit_code = -1};
    struct agent_report report = {0};
    if (begin(&agent, &report.err) == 0) {
        report = (struct agent_report){guest->host_pid};
        send(link, &report, sizeof(report), MSG_NOSIGNAL);
        serve(&agent);
    }
    close_fd(&agent.listener);
    release_stdio();
    operations->finish(guest);
    finish_copying(guest);
    if (guest->container->part != POD_MEMBER && !guest->process)
        await_children(agent.signals, clock_now() + SECOND);
    if (agent.exit_code >= 0)
        return agent.exit_code;
    send(link, &report, sizeof(report), MSG_NOSIGNAL);
    return EXIT_CANNOT_RUN;
}
