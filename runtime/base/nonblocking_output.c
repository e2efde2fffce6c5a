#include "runtime/base/nonblocking_output.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <unistd.h>

int nonblocking_output_push(int fd, struct buffer *pending)
{
    /* O_NONBLOCK would also hit whoever shares the descriptor. A writable pipe takes PIPE_BUF without blocking. */
    size_t sent = 0;
    while (sent < pending->length && poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 0) > 0) {
        size_t left = pending->length - sent;
        ssize_t written = write(fd, pending->data + sent, left < PIPE_BUF ? left : PIPE_BUF);
        if (written < 0 && errno != EINTR && errno != EAGAIN) {
            buffer_truncate(pending, 0);
            return -1;
        }
        if (written <= 0)
            break;
        sent += (size_t)written;
    }
    buffer_drop_front(pending, sent);
    return 0;
}

void nonblocking_output_flush(int fd, struct buffer *pending, int cancel_fd)
{
    struct pollfd watched[] = {{fd, POLLOUT, 0}, {cancel_fd, POLLIN, 0}};
    while (fd >= 0 && nonblocking_output_push(fd, pending) == 0 && pending->length && !watched[1].revents)
        poll(watched, COUNT_OF(watched), -1);
}

bool nonblocking_output_is_closed(int fd)
{
    return fd >= 0 && poll(&(struct pollfd){fd, 0, 0}, 1, 0) > 0;
}
