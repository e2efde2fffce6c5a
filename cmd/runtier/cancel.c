#include "cmd/runtier/cancel.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <sys/eventfd.h>

static int cancel_fd = -1;

static void on_cancel(int number)
{
    (void)number;
    int saved_errno = errno;
    eventfd_write(cancel_fd, 1);
    errno = saved_errno;
}

static void handle_cancel_signals(int flags)
{
    struct sigaction action = {.sa_handler = on_cancel, .sa_flags = flags}, hangup;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
}

int cancel_watch(void)
{
    cancel_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    /* No SA_RESTART, so that Ctrl-C also ends the wait for a request on stdin. */
    if (cancel_fd >= 0)
        handle_cancel_signals(0);
    /* In a background job, reading the terminal then counts as empty input instead of stopping the supervisor. */
    signal(SIGTTIN, SIG_IGN);
    return cancel_fd;
}

bool cancel_is_requested(void)
{
    return poll(&(struct pollfd){cancel_fd, POLLIN, 0}, 1, 0) > 0;
}

void cancel_let_writes_finish(void)
{
    handle_cancel_signals((int)(SA_RESTART | SA_RESETHAND));
}
