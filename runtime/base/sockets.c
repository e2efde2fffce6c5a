#include "runtime/base/sockets.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "runtime/base/files.h"

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(PASSED_FDS_MAX * sizeof(int))];
};

static int open_at_address(const char *path, int type, bool connecting)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(path);
    if (length >= sizeof(address.sun_path)) {
        errno = ENAMETOOLONG;
        return -1;
    }
    memcpy(address.sun_path, path, length);
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    AUTO_CLOSE int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connecting ? connect : bind)(fd, (struct sockaddr *)&address, size) < 0)
        return -1;
    return take_fd(&fd);
}

int unix_bind(const char *path, int type)
{
    return open_at_address(path, type, false);
}

int unix_connect(const char *path, int type)
{
    return open_at_address(path, type, true);
}

int socket_set_timeouts(int socket, int seconds)
{
    const struct timeval timeout = {.tv_sec = seconds};
    if (setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) < 0)
        return -1;
    return setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
}

ssize_t send_with_fds(int socket, const void *bytes, size_t length, const int *fds, size_t fd_count)
{
    union rights rights = {.space = {0}};
    struct iovec part = {(void *)bytes, length};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd_count) {
        rights.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&rights.header), fds, fd_count * sizeof(int));
        message.msg_control = &rights;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
    }
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t receive_with_fds(int socket, void *bytes, size_t size, int *fds, size_t fd_count)
{
    union rights rights;
    struct iovec part = {bytes, size};
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof(rights)};
    for (size_t i = 0; i < fd_count; i++)
        fds[i] = -1;
    ssize_t got = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = got < 0 ? NULL : CMSG_FIRSTHDR(&message);
    bool cut = got >= 0 && (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC));
    size_t count = header && header->cmsg_type == SCM_RIGHTS ? (header->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
    for (size_t i = 0; i < count; i++) {
        int fd;
        memcpy(&fd, CMSG_DATA(header) + i * sizeof(int), sizeof(fd));
        if (i < fd_count && !cut)
            fds[i] = fd;
        else
            close(fd);
    }
    if (cut)
        errno = EMSGSIZE;
    return cut ? -1 : got;
}
