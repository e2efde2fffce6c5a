#include "server/monitor/watch.h"

#include <sys/epoll.h>

#include "runtime/base/files.h"

static int epoll = -1;

int watches_open(struct error *err)
{
    epoll = epoll_create1(EPOLL_CLOEXEC);
    return epoll < 0 ? fail_errno(err, "cannot set up the server's event loop") : 0;
}

void watches_wait(int64_t deadline)
{
    struct epoll_event event;
    if (epoll_wait(epoll, &event, 1, deadline == NEVER ? -1 : clock_ms_until(deadline)) != 1)
        return;
    struct watch *watch = event.data.ptr;
    watch->handle(watch);
}

int watch_add(struct watch *watch, uint32_t events)
{
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, watch->fd, &(struct epoll_event){.events = events, .data.ptr = watch}) < 0)
        return -1;
    watch->is_added = true;
    return 0;
}

void watch_remove(struct watch *watch)
{
    if (watch->is_added)
        epoll_ctl(epoll, EPOLL_CTL_DEL, watch->fd, NULL);
    watch->is_added = false;
}

void watch_close(struct watch *watch)
{
    /* Closing alone would leave it in the epoll set while another process has a copy. */
    watch_remove(watch);
    close_fd(&watch->fd);
}
