#include "cmd/init/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "cmd/init/identity.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"

static void set_size(const struct terminal *terminal, struct terminal_size size)
{
    ioctl(terminal->master, TIOCSWINSZ, &(struct winsize){.ws_row = size.rows, .ws_col = size.columns});
}

/* The job's user must own the terminal, or it could not reopen it as /dev/stdout. */
static int open_both_ends(struct terminal *terminal)
{
    char path[32];
    unsigned number;
    terminal->master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (terminal->master < 0 || ioctl(terminal->master, TIOCSPTLCK, &(int){0}) < 0 ||
        ioctl(terminal->master, TIOCGPTN, &number) < 0)
        return -1;
    snprintf(path, sizeof(path), "/dev/pts/%u", number);
    return open(path, O_RDWR | O_NOCTTY | O_CLOEXEC);
}

int terminal_open(struct terminal *terminal, struct terminal_size size, enum kernel kernel)
{
    *terminal = TERMINAL_CLOSED;
    if (kernel == KERNEL_USERSPACE && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, terminal->helper) < 0)
        return -1;
    identity_use_job_user();
    int job_end = open_both_ends(terminal);
    identity_use_own();
    if (job_end >= 0)
        set_size(terminal, size);
    return job_end;
}

static _Noreturn void send_signals(int requests, int job_end)
{
    close_all_except((const int[]){requests, job_end}, 2);
    setpgid(0, 0);
    for (unsigned char number; read(requests, &number, 1) == 1;) {
        pid_t foreground = tcgetpgrp(job_end);
        if (foreground > 1)
            kill(-foreground, number);
    }
    _exit(0);
}

/*
 * Two forks make the helper the init's child, so that the job finds none that it did not start. With CLONE_PARENT,
 * gVisor would put the helper in the init's session. The first child sends no signal when it exits.
 */
static int start_helper(int requests, int job_end)
{
    int status = 0;
    long first = syscall(SYS_clone, 0, 0, 0, 0, 0);
    if (first == 0) {
        long helper = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
        if (helper == 0)
            send_signals(requests, job_end);
        _exit(helper < 0 ? errno : 0);
    }
    if (first < 0 || waitpid((pid_t)first, &status, __WALL) < 0)
        return -1;
    errno = WEXITSTATUS(status);
    return errno ? -1 : 0;
}

int terminal_take_control(const struct terminal *terminal, int job_end)
{
    if (setsid() < 0 || ioctl(job_end, TIOCSCTTY, 0) < 0)
        return -1;
    return terminal->helper[1] < 0 ? 0 : start_helper(terminal->helper[1], job_end);
}

void terminal_close_helper_end(struct terminal *terminal)
{
    close_fd(&terminal->helper[1]);
}

static void signal_foreground(const struct terminal *terminal, int number)
{
    if (terminal->helper[0] >= 0)
        send(terminal->helper[0], &(unsigned char){(unsigned char)number}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void terminal_resize(const struct terminal *terminal, struct terminal_size size)
{
    set_size(terminal, size);
    signal_foreground(terminal, SIGWINCH);
}

/* 0 if the key stands for none. */
static int signal_of_key(const struct termios *modes, unsigned char key)
{
    if (!(modes->c_lflag & ISIG) || key == _POSIX_VDISABLE)
        return 0;
    if (key == modes->c_cc[VINTR])
        return SIGINT;
    if (key == modes->c_cc[VQUIT])
        return SIGQUIT;
    return key == modes->c_cc[VSUSP] ? SIGTSTP : 0;
}

void terminal_type(const struct terminal *terminal, const char *bytes, size_t length, struct buffer *input,
                   struct buffer *echo)
{
    struct termios modes = {0};
    if (terminal->helper[0] >= 0)
        tcgetattr(terminal->master, &modes);
    size_t start = 0;
    for (size_t at = 0; (modes.c_lflag & ISIG) && at < length; at++) {
        int number = signal_of_key(&modes, (unsigned char)bytes[at]);
        if (!number)
            continue;
        /* As on Linux, the input that is still waiting is dropped. */
        buffer_truncate(input, 0);
        start = at + 1;
        if (modes.c_lflag & ECHO)
            buffer_format(echo, "^%c", bytes[at] ^ 0x40);
        signal_foreground(terminal, number);
    }
    buffer_append(input, bytes + start, length - start);
}

void terminal_end_input(const struct terminal *terminal, char last, struct buffer *input)
{
    struct termios modes = {.c_cc[VEOF] = CEOF};
    tcgetattr(terminal->master, &modes);
    /* In the middle of a line, the first one only hands that line over. */
    if (last != '\n' && last != '\r')
        buffer_append(input, &modes.c_cc[VEOF], 1);
    buffer_append(input, &modes.c_cc[VEOF], 1);
}

void terminal_close(struct terminal *terminal)
{
    close_fd(&terminal->master);
    close_fd(&terminal->helper[0]);
    close_fd(&terminal->helper[1]);
}
