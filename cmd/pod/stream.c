/*
 * A container's own stdout is copied to the node's logs, and that of an exec is not. So the host starts a second
 * process by exec, which passes its descriptors to PID 1. That takes one such stream in its life, before any job
 * exists.
 */
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cmd/pod/pod.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/sockets.h"
#include "runtime/base/user.h"

/* Only root can make a name in /dev. */
#define SOCKET_PATH "/dev/.stream"
#define LISTENER_PATIENCE (20 * SECOND)

int stream_give(struct error *err)
{
    AUTO_CLOSE int socket = -1;
    pid_t own = getpid();
    /* gVisor would let the job read what the node has put there. */
    erase_environment();
    for (int64_t began = clock_now(); (socket = unix_connect(SOCKET_PATH, SOCK_SEQPACKET)) < 0; clock_back_off(began))
        if (clock_now() > began + LISTENER_PATIENCE)
            return fail_errno(err, "PID 1 of the Pod is not waiting for a stream");
    /* The init's capabilities end at its user namespace. So when it kills all that it can, it spares this user. */
    if (setresuid(NOBODY, NOBODY, NOBODY) < 0 ||
        send_with_fds(socket, &own, sizeof(own), (const int[]){STDIN_FILENO, STDOUT_FILENO}, 2) < 0)
        return fail_errno(err, "cannot pass the stream to PID 1 of the Pod");
    /* The stream lasts as long as this process, which ends with PID 1. */
    for (;;)
        pause();
}

static bool becomes_readable(int fd, int64_t deadline)
{
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN, 0}, 1, clock_ms_until(deadline))) > 0;
}

pid_t stream_take(int64_t deadline, struct error *err)
{
    pid_t giver = 0;
    int fds[2];
    AUTO_CLOSE int listener = unix_bind(SOCKET_PATH, SOCK_SEQPACKET);
    if (listener < 0 || listen(listener, 1) < 0)
        return fail_errno(err, "cannot listen on " SOCKET_PATH);
    AUTO_CLOSE int socket = becomes_readable(listener, deadline) ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : -1;
    unlink(SOCKET_PATH);
    if (socket < 0 || !becomes_readable(socket, deadline) ||
        receive_with_fds(socket, &giver, sizeof(giver), fds, 2) != (ssize_t)sizeof(giver))
        return fail(err, ERROR_SANDBOX_FAILED, "nobody connected in time");
    if (dup2(fds[0], STDIN_FILENO) < 0 || dup2(fds[1], STDOUT_FILENO) < 0)
        return fail_errno(err, "cannot take the stream");
    close(fds[0]);
    close(fds[1]);
    return giver;
}
