#include "runtime/sandbox/nonblocking_output.h"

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

void nonblocking_output_flush(const int fds[2], struct result *result, int cancel_fd)
{
    for (int stream = 0; stream < 2; stream++) {
        struct buffer *pending = &result->streams[stream].kept.tail;
        struct pollfd watched[] = {{fds[stream], POLLOUT, 0}, {cancel_fd, POLLIN, 0}};
        while (fds[stream] >= 0 && nonblocking_output_push(fds[stream], pending) == 0 && pending->length &&
               !watched[1].revents)
            poll(watched, COUNT_OF(watched), -1);
    }
}

bool nonblocking_output_is_closed(int fd)
{
    return fd >= 0 && poll(&(struct pollfd){fd, 0, 0}, 1, 0) > 0;
}
