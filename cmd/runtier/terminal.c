#include "cmd/runtier/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/policy/request.h"

static struct termios original;
static bool is_raw;
static int resizes[2] = {-1, -1};

struct terminal_size own_terminal_size(void)
{
    struct winsize size;
    for (int fd = 0; fd < 3; fd++)
        if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col && size.ws_row)
            return (struct terminal_size){size.ws_col, size.ws_row};
    return (struct terminal_size){DEFAULT_COLUMNS, DEFAULT_ROWS};
}

static void on_resize(int number)
{
    (void)number;
    int saved_errno = errno;
    struct terminal_size size = own_terminal_size();
    write_all(resizes[1], &size, sizeof(size));
    errno = saved_errno;
}

int own_terminal_hand_over(void)
{
    if (tcgetpgrp(STDIN_FILENO) == getpgrp() && tcgetattr(STDIN_FILENO, &original) == 0) {
        struct termios raw = original;
        cfmakeraw(&raw);
        is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
    }
    if (pipe2(resizes, O_CLOEXEC | O_NONBLOCK) < 0)
        return -1;
    sigaction(SIGWINCH, &(struct sigaction){.sa_handler = on_resize, .sa_flags = SA_RESTART}, NULL);
    return resizes[0];
}

void own_terminal_take_back(void)
{
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &original);
    is_raw = false;
}
