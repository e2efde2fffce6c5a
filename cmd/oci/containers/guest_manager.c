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

enum { CONTROL_WAIT_MS = 5000, LAST_OUTPUT_SECONDS = 10 };

struct guest_manager {
    struct guest *guest;
    const struct guest_operations *operations;
    int link, listener, signals;
    bool started, paused;
    int exit_code; /* -1 while the guest lives */
};

static int create_marker(const struct guest_manager *manager, const char *name, struct error *err)
{
    return create_file(AT_FDCWD, container_file(manager->guest->container, name), 0600, "", 0, err);
}

static int set_paused(struct guest_manager *manager, bool paused, struct error *err)
{
    if (!manager->started || manager->paused == paused)
        return fail(err, ERROR_INVALID_REQUEST, paused ? "container not running" : "container not paused");
    if (manager->operations->set_paused(manager->guest, paused, err) < 0)
        return -1;
    manager->paused = paused;
    unlink(container_file(manager->guest->container, PAUSED_MARKER));
    return paused ? create_marker(manager, PAUSED_MARKER, err) : 0;
}

static void reap(struct guest_manager *manager)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (int stream = 0; stream < 3; stream++)
            if (pid == manager->guest->copiers[stream])
                manager->guest->copiers[stream] = 0;
        if (pid == manager->guest->waiter) {
            manager->guest->waiter = 0;
            manager->exit_code = manager->exit_code < 0 ? exit_code_of(status) : manager->exit_code;
        }
    }
}

static int deliver_signal(struct guest_manager *manager, int number, bool all, struct error *err)
{
    if (!manager->started) {
        if (number == SIGKILL || number == SIGTERM || number == SIGINT || number == SIGHUP || number == SIGQUIT)
            manager->exit_code = EXIT_SIGNAL_BASE + number;
        return 0;
    }
    if (manager->paused && number == SIGKILL)
        set_paused(manager, false, err);
    if (number == 0 || manager->operations->signal(manager->guest, number, all, err) == 0)
        return 0;
    /* A signal that ends the sandbox may do so before the runtime gets its reply, which is not a failure. */
    if (manager->guest->waiter > 0 && child_ends_by(manager->guest->waiter, clock_now() + SECOND))
        return 0;
    return -1;
}

static int start(struct guest_manager *manager, struct error *err)
{
    if (manager->started)
        return fail(err, ERROR_INVALID_REQUEST, "cannot start an already running container");
    if (manager->operations->start(manager->guest, err) < 0)
        return -1;
    manager->started = true;
    release_stdio();
    return create_marker(manager, STARTED_MARKER, err);
}

static void answer_control_request(struct guest_manager *manager)
{
    AUTO_CLOSE int caller = accept4(manager->listener, NULL, NULL, SOCK_CLOEXEC);
    struct control_request request;
    struct error err = {0};
    if (caller < 0 || poll(&(struct pollfd){caller, POLLIN, 0}, 1, CONTROL_WAIT_MS) <= 0 ||
        recv(caller, &request, sizeof(request), 0) != (ssize_t)sizeof(request))
        return;
    int outcome;
    if (request.kind == CONTROL_START)
        outcome = start(manager, &err);
    else if (request.kind == CONTROL_PAUSE || request.kind == CONTROL_RESUME)
        outcome = set_paused(manager, request.kind == CONTROL_PAUSE, &err);
    else
        outcome = deliver_signal(manager, request.signal, request.kind == CONTROL_SIGNAL_ALL, &err);
    if (outcome == 0)
        err.code = ERROR_NONE;
    send(caller, &err, sizeof(err), MSG_NOSIGNAL);
}

static void receive_from_stand_in(struct guest_manager *manager)
{
    struct error ignored;
    int number;
    if (recv(manager->link, &number, sizeof(number), 0) == (ssize_t)sizeof(number)) {
        deliver_signal(manager, number, false, &ignored);
        return;
    }
    close_fd(&manager->link);
    if (deliver_signal(manager, SIGKILL, false, &ignored) < 0)
        manager->exit_code = EXIT_SIGNAL_BASE + SIGKILL;
}

static void serve(struct guest_manager *manager)
{
    const int sources[] = {manager->signals, manager->link, manager->listener};
    AUTO_CLOSE int wake = epoll_create1(EPOLL_CLOEXEC);
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        epoll_ctl(wake, EPOLL_CTL_ADD, sources[i], &(struct epoll_event){.events = EPOLLIN});
    for (reap(manager); manager->exit_code < 0; reap(manager)) {
        if (manager->operations->serve && (manager->exit_code = manager->operations->serve(manager->guest, wake)) >= 0)
            return;
        struct pollfd events[] = {
            {manager->signals, POLLIN, 0}, {manager->link, POLLIN, 0}, {manager->listener, POLLIN, 0}};
        struct signalfd_siginfo signal;
        if (poll(events, COUNT_OF(events), manager->operations->serve ? 0 : -1) <= 0)
            continue;
        if (events[0].revents && read(manager->signals, &signal, sizeof(signal)) > 0) {
            if (signal.ssi_signo == SIGWINCH && manager->started && manager->operations->resize)
                manager->operations->resize(manager->guest);
        } else if (events[1].revents) {
            receive_from_stand_in(manager);
        } else if (events[2].revents) {
            answer_control_request(manager);
        }
    }
}

static int set_up(struct guest_manager *manager, struct error *err)
{
    const struct container *container = manager->guest->container;
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCHLD);
    sigaddset(&wanted, SIGWINCH);
    if (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ||
        (manager->signals = signalfd(-1, &wanted, SFD_CLOEXEC)) < 0)
        return fail_errno(err, "cannot set up the container's stand-in");
    /*
     * With a terminal, stdio is the engine's pipes for the runtime's own errors. The engine reads them until they are
     * closed.
     */
    if (manager->guest->console_socket)
        release_stdio();
    if (manager->guest->process) {
        manager->started = true;
        int outcome = manager->operations->exec(manager->guest, err);
        release_stdio();
        return outcome;
    }
    if (hold_lock(container, MANAGER_LOCK, err) < 0)
        return -1;
    if ((manager->listener = listen_at(container_file(container, MANAGER_SOCKET), SOCK_SEQPACKET)) < 0)
        return fail_errno(err, "cannot listen in %.500s", container->path);
    return manager->operations->create(manager->guest, err);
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

int guest_manager_main(struct guest *guest, const struct guest_operations *operations, int link)
{
    struct guest_manager manager = {
        .guest = guest, .operations = operations, .link = link, .listener = -1, .signals = -1, .exit_code = -1};
    struct manager_report report = {0};
    if (set_up(&manager, &report.err) == 0) {
        report = (struct manager_report){guest->host_pid};
        send(link, &report, sizeof(report), MSG_NOSIGNAL);
        serve(&manager);
    }
    close_fd(&manager.listener);
    release_stdio();
    operations->finish(guest);
    finish_copying(guest);
    if (guest->container->part != POD_MEMBER && !guest->process)
        await_children(manager.signals, clock_now() + SECOND);
    if (manager.exit_code >= 0)
        return manager.exit_code;
    send(link, &report, sizeof(report), MSG_NOSIGNAL);
    return EXIT_CANNOT_RUN;
}
