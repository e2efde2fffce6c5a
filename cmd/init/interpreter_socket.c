#include "cmd/init/interpreter_socket.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "runtime/base/files.h"
#include "runtime/base/sockets.h"

enum { READ_BYTES = 32 * 1024 };

void interpreter_spawn(struct interpreter_socket *socket, struct child *child, struct spawn spawn)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        init_fail("the init cannot make a socket: %s", strerror(errno));
    *socket = (struct interpreter_socket){.fd = ends[0]};
    spawn.control = ends[1];
    spawn_child(child, &spawn);
    close_fd(&ends[1]);
}

void interpreter_socket_close(struct interpreter_socket *socket)
{
    close_fd(&socket->fd);
    buffer_free(&socket->unsent);
    buffer_free(&socket->received);
}

void message_add(struct buffer *message, const char *text)
{
    if (message->length == 0)
        buffer_append(message, &(uint32_t){0}, sizeof(uint32_t));
    else
        buffer_append(message, "", 1);
    buffer_add(message, text);
}

void message_add_arguments(struct buffer *message, const struct command *command, size_t first)
{
    AUTO_FREE char *count = xformat("%zu", command->argv.count - first);
    message_add(message, count);
    for (size_t i = first; i < command->argv.count; i++)
        message_add(message, command->argv.items[i]);
}

int interpreter_send(struct interpreter_socket *socket, struct buffer *message, const int *fds, size_t fd_count)
{
    uint32_t length = (uint32_t)(message->length - sizeof(length));
    memcpy(message->data, &length, sizeof(length));
    ssize_t sent = send_with_fds(socket->fd, message->data, message->length, fds, fd_count);
    if (sent < 0)
        return -1;
    buffer_append(&socket->unsent, message->data + sent, message->length - (size_t)sent);
    return 0;
}

int interpreter_flush(struct interpreter_socket *socket)
{
    struct buffer *unsent = &socket->unsent;
    ssize_t sent = unsent->length ? send(socket->fd, unsent->data, unsent->length, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
    if (sent < 0 && errno == EAGAIN)
        return 0;
    buffer_drop_front(unsent, sent < 0 ? unsent->length : (size_t)sent);
    return sent < 0 ? -1 : 0;
}

bool interpreter_read(struct interpreter_socket *socket)
{
    ssize_t got = recv(socket->fd, buffer_reserve(&socket->received, READ_BYTES), READ_BYTES, MSG_DONTWAIT);
    buffer_commit(&socket->received, got > 0 ? (size_t)got : 0);
    return got > 0 || (got < 0 && errno == EAGAIN);
}
