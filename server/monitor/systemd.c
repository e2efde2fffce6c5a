#include "server/monitor/systemd.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/sockets.h"

enum { FIRST_PASSED_FD = 3 };

void systemd_notify(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    AUTO_CLOSE int manager = path ? unix_connect(path, SOCK_DGRAM) : -1;
    if (manager >= 0)
        send_with_fds(manager, state, strlen(state), NULL, 0);
}

int systemd_take_socket(void)
{
    const char *pid = getenv("LISTEN_PID"), *count = getenv("LISTEN_FDS");
    int domain = 0;
    if (!pid || !count || strtol(pid, NULL, 10) != getpid() || strcmp(count, "1") != 0)
        return -1;
    if (getsockopt(FIRST_PASSED_FD, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof(domain)}) < 0 ||
        domain != AF_UNIX)
        return -1;
    if (fcntl(FIRST_PASSED_FD, F_SETFD, FD_CLOEXEC) < 0 || fcntl(FIRST_PASSED_FD, F_SETFL, O_NONBLOCK) < 0)
        return -1;
    return FIRST_PASSED_FD;
}
