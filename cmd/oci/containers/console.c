#include "cmd/oci/containers/console.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/oci/containers/children.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/sockets.h"

enum { BACKLOG = 64, WAIT_MS = 10000 };

/*
 * Returns a path to the same file that fits in a socket's address. It goes through `*dir`, which must stay open while
 * the path is used.
 */
static char *short_socket_path(const char *path, int *dir)
{
    AUTO_FREE char *parent = xformat("%.*s.", (int)(basename(path) - path), path);
    *dir = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return xformat("/proc/self/fd/%d/%s", *dir, basename(path));
}

int listen_at(const char *path, int type)
{
    AUTO_CLOSE int dir = -1;
    AUTO_FREE char *address = short_socket_path(path, &dir);
    AUTO_CLOSE int fd = unix_bind(address, type);
    return fd < 0 || chmod(path, 0600) < 0 || listen(fd, BACKLOG) < 0 ? -1 : take_fd(&fd);
}

int connect_to(const char *path, int type)
{
    AUTO_CLOSE int dir = -1;
    AUTO_FREE char *address = short_socket_path(path, &dir);
    return unix_connect(address, type);
}

int console_create_and_send(const char *socket_path, bool raw, struct error *err)
{
    char name[64];
    AUTO_CLOSE int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (master < 0 || unlockpt(master) < 0 || ptsname_r(master, name, sizeof(name)) != 0)
        return fail_errno(err, "cannot make a terminal");
    AUTO_CLOSE int slave = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct termios modes;
    if (raw && tcgetattr(slave, &modes) == 0) {
        cfmakeraw(&modes);
        tcsetattr(slave, TCSANOW, &modes);
    }
    AUTO_CLOSE int engine = slave < 0 ? -1 : connect_to(socket_path, SOCK_STREAM);
    if (engine < 0 || send_with_fds(engine, name, strlen(name), &master, 1) < 0)
        return fail_errno(err, "cannot send a terminal to %.300s", socket_path);
    return take_fd(&slave);
}

int foreground_console_listen(struct foreground_console *console, const struct container *container, struct error *err)
{
    console->file = container_file(container, arena_format(container->arena, "console-%d", getpid()));
    unlink(console->file);
    console->listener = listen_at(console->file, SOCK_STREAM);
    /* This descriptor is never closed: it gives the runtime a path that is short enough for a socket's address. */
    int dir = open(container->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (console->listener < 0 || dir < 0)
        return fail_errno(err, "cannot listen on %.500s", console->file);
    console->socket_path = arena_format(container->arena, "/proc/%d/fd/%d/%s", getpid(), dir, basename(console->file));
    return 0;
}

static int receive_master(int listener)
{
    if (poll(&(struct pollfd){listener, POLLIN, 0}, 1, WAIT_MS) <= 0)
        return -1;
    char name[256];
    int master = -1;
    AUTO_CLOSE int runtime = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    receive_with_fds(runtime, name, sizeof(name), &master, 1);
    return master;
}

int foreground_console_attach(struct foreground_console *console, struct error *err)
{
    if (console->listener < 0)
        return 0;
    if ((console->master = receive_master(console->listener)) < 0)
        return fail(err, ERROR_SANDBOX_FAILED, "the runtime sent no terminal");
    if ((console->was_terminal = tcgetattr(STDIN_FILENO, &console->before) == 0)) {
        struct termios raw = console->before;
        cfmakeraw(&raw);
        tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    }
    foreground_console_resize(console);
    if (copier_start(STDIN_FILENO, console->master, true) < 0 ||
        (console->output_copier = copier_start(console->master, STDOUT_FILENO, true)) < 0)
        return fail_errno(err, "cannot connect the terminal");
    return 0;
}

void foreground_console_resize(void *console)
{
    struct winsize size;
    if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0)
        ioctl(((struct foreground_console *)console)->master, TIOCSWINSZ, &size);
}

void foreground_console_close(struct foreground_console *console)
{
    if (console->output_copier > 0)
        child_ends_by(console->output_copier, clock_now() + WAIT_MS * MILLISECOND);
    if (console->was_terminal)
        tcsetattr(STDIN_FILENO, TCSANOW, &console->before);
    if (console->file)
        unlink(console->file);
    close_fd(&console->listener);
    close_fd(&console->master);
    *console = NO_CONSOLE;
}
