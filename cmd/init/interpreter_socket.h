/*
 * The socket between the init and an interpreter, which has it as descriptor 3. A message is a 32-bit length and that
 * many bytes: texts with a NUL between each two. The interpreter runs as the job's user, so the init never waits for
 * it.
 */
#pragma once

#include "cmd/init/spawn.h"

struct interpreter_socket {
    int fd;
    struct buffer unsent, received;
};

/* Starts the command with a new socket. */
void interpreter_spawn(struct interpreter_socket *socket, struct child *child, struct spawn spawn);
void interpreter_socket_close(struct interpreter_socket *socket);

void message_add(struct buffer *message, const char *text);
/* Adds how many of the command's arguments there are from `first` on, and then those. */
void message_add_arguments(struct buffer *message, const struct command *command, size_t first);
/* Sends the descriptors and as much of the message as fits; interpreter_flush sends the rest. Both set errno. */
int interpreter_send(struct interpreter_socket *socket, struct buffer *message, const int *fds, size_t fd_count);
int interpreter_flush(struct interpreter_socket *socket);
/* Reads once into `received`. Returns false once the interpreter has closed its end. */
bool interpreter_read(struct interpreter_socket *socket);
