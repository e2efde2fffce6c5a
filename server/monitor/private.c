#include "server/monitor/private.h"

#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "server/monitor/config.h"
#include "server/monitor/drain.h"
#include "server/monitor/watch.h"

/* The name is abstract, so that no file is left behind, and random, so that nobody can bind it first. */
const char *private_socket_name(void)
{
    static char name[sizeof("@runtier-") + RANDOM_ID_LENGTH];
    char id[RANDOM_ID_LENGTH + 1];
    random_id(id);
    snprintf(name, sizeof(name), "@runtier-%s", id);
    return name;
}

static void take_input(struct watch *input)
{
    char ignored[256];
    if (read(input->fd, ignored, sizeof(ignored)) > 0)
        return;
    watch_remove(input);
    drain_begin();
}

int private_begin(struct error *err)
{
    static struct watch input = {.fd = STDIN_FILENO, .handle = take_input};
    if (watch_add(&input, EPOLLIN) < 0)
        return fail(err, ERROR_INVALID_REQUEST, "--private stops when stdin ends, so make stdin a pipe");
    return dprintf(STDOUT_FILENO, "%s\n", config_options()->socket_path) < 0 ? fail_errno(err, "cannot write to stdout")
                                                                             : 0;
}
