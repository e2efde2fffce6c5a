/* A server for one program, which started it: it has a socket of its own choosing, and stops when its stdin ends. */
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "server/monitor/monitor.h"

/* It is abstract, so that nothing is left behind, and chosen here, so that nobody can take it first. */
const char *private_socket_name(void)
{
    static char name[sizeof("@runtier-") + RANDOM_ID_LENGTH];
    char id[RANDOM_ID_LENGTH + 1];
    random_id(id);
    snprintf(name, sizeof(name), "@runtier-%s", id);
    return name;
}

static void take_input(struct monitor *monitor, struct watch *input)
{
    char ignored[256];
    if (read(input->fd, ignored, sizeof(ignored)) > 0)
        return;
    epoll_ctl(monitor->epoll, EPOLL_CTL_DEL, input->fd, NULL);
    begin_drain(monitor);
}

int private_begin(struct monitor *monitor, struct error *err)
{
    static struct watch input = {STDIN_FILENO, take_input};
    if (epoll_ctl(monitor->epoll, EPOLL_CTL_ADD, input.fd, &(struct epoll_event){EPOLLIN, {.ptr = &input}}) < 0)
        return fail(err, ERROR_INVALID_REQUEST, "--private stops when stdin ends, so make stdin a pipe");
    return dprintf(STDOUT_FILENO, "%s\n", monitor->options->socket_path) < 0 ? fail_errno(err, "cannot write to stdout")
                                                                             : 0;
}
