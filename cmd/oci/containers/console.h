/* Terminals, and the Unix sockets over which runtimes hand them to engines. */
#pragma once

#include <sys/socket.h>
#include <sys/types.h>
#include <termios.h>

#include "cmd/oci/containers/container.h"

/* These take a path of any length, and set errno. The socket that is made is its owner's alone. */
int listen_at(const char *path, int type);
int connect_to(const char *path, int type);

/* Makes a terminal, sends its master to the socket, and gives its slave. A raw one only leads to another. */
int console_offer(const char *socket_path, bool raw, struct error *err);

/* For a call in the foreground, which has no engine to take the terminal, and so connects it to its own streams. */
struct own_console {
    const char *socket_path, *file;
    int listener, master;
    pid_t output_copier;
    bool was_terminal;
    struct termios before;
};

#define NO_CONSOLE ((struct own_console){.listener = -1, .master = -1})

int own_console_listen(struct own_console *console, const struct container *container, struct error *err);
int own_console_attach(struct own_console *console, struct error *err);
void own_console_resize(void *console);
/* Waits for the last output. */
void own_console_close(struct own_console *console);
