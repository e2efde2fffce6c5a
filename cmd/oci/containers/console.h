/* Terminals, and the Unix sockets over which runtimes hand them to engines. */
#pragma once

#include <sys/socket.h>
#include <sys/types.h>
#include <termios.h>

#include "cmd/oci/containers/container.h"

/* These two take a path of any length, and set errno. Only its owner can connect to the socket of listen_at. */
int listen_at(const char *path, int type);
int connect_to(const char *path, int type);

/*
 * Makes a pseudo-terminal, sends its master to the socket, and returns its slave. Use `raw` if the terminal only relays
 * to another one, in the guest.
 */
int console_create_and_send(const char *socket_path, bool raw, struct error *err);

/*
 * A command that runs in the foreground has no engine to take the container's terminal, so runtier-oci takes it and
 * connects it to its own stdio.
 */
struct foreground_console {
    const char *socket_path, *file;
    int listener, master;
    pid_t output_copier;
    bool was_terminal;
    struct termios before;
};

#define NO_CONSOLE ((struct foreground_console){.listener = -1, .master = -1})

int foreground_console_listen(struct foreground_console *console, const struct container *container, struct error *err);
int foreground_console_attach(struct foreground_console *console, struct error *err);
void foreground_console_resize(void *console);
/* Waits until the last output has been copied. */
void foreground_console_close(struct foreground_console *console);
