#include "cmd/oci/containers/children.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/wire/layout.h"

enum { OUTPUT_MAX = 1 << 20, CHUNK_BYTES = 65536 };

pid_t child_spawn(const struct child *child, struct error *err)
{
    pid_t pid = fork();
    if (pid != 0)
        return pid < 0 ? fail_errno(err, "cannot start %.300s", child->path) : pid;
    reset_signals();
    for (int fd = 0; fd < 3; fd++)
        if (dup2(child->stdio[fd], fd) < 0)
            _exit(EXIT_CANNOT_RUN);
    if (isatty(STDIN_FILENO) && setsid() >= 0)
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    close_all_except((const int[]){0, 1, 2}, 3);
    execve(child->path, (char *const *)child->argv, child->env ? (char *const *)child->env : environ);
    dprintf(STDERR_FILENO, "cannot execute %s: %s\n", child->path, strerror(errno));
    _exit(EXIT_NOT_FOUND);
}

bool child_ends_by(pid_t pid, int64_t deadline)
{
    AUTO_CLOSE int handle = (int)syscall(SYS_pidfd_open, pid, 0);
    return handle < 0 || TEMP_FAILURE_RETRY(poll(&(struct pollfd){handle, POLLIN, 0}, 1, clock_ms_until(deadline))) > 0;
}

int exit_code_of(int wait_status)
{
    return WIFSIGNALED(wait_status) ? EXIT_SIGNAL_BASE + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

int child_run(const struct child *child, struct buffer *output, struct error *err)
{
    /* These are files rather than pipes, because a daemon started by the child could keep a pipe open. */
    AUTO_CLOSE int in = memfd_create("input", MFD_CLOEXEC), out = memfd_create("output", MFD_CLOEXEC);
    if (in < 0 || out < 0 ||
        (child->input && (write_all(in, child->input->data, child->input->length) < 0 || lseek(in, 0, SEEK_SET) < 0)))
        return fail_errno(err, "cannot make the streams of %.300s", child->path);
    struct child complete = *child;
    const int captured[] = {in, out, out};
    complete.stdio = child->stdio ? child->stdio : captured;
    pid_t pid = child_spawn(&complete, err);
    if (pid < 0)
        return -1;
    int status = 0;
    bool in_time = !child->timeout || child_ends_by(pid, clock_now() + child->timeout);
    if (!in_time)
        kill(pid, SIGKILL);
    waitpid(pid, &status, 0);
    if (!in_time)
        return fail(err, ERROR_SYSTEM, "%.300s did not finish within %d s", child->path,
                    (int)(child->timeout / SECOND));
    ssize_t got = pread(out, buffer_reserve(output, OUTPUT_MAX), OUTPUT_MAX, 0);
    buffer_commit(output, got > 0 ? (size_t)got : 0);
    return exit_code_of(status);
}

void block_all_signals(void)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
}

int child_wait_forwarding_signals(pid_t pid, void (*on_resize)(void *), void *context)
{
    sigset_t all;
    sigfillset(&all);
    int status = 0;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        siginfo_t signal;
        if (sigwaitinfo(&all, &signal) < 0 || signal.si_signo == SIGCHLD)
            continue;
        /* A signal from the terminal has already reached a child that is in the same process group. */
        if (signal.si_signo == SIGWINCH && on_resize)
            on_resize(context);
        else if (signal.si_code != SI_KERNEL || getpgid(pid) != getpgrp())
            kill(pid, signal.si_signo);
    }
    return exit_code_of(status);
}

static pid_t start_copying(int from, int to, bool dies_with_parent, bool framed)
{
    pid_t parent = getpid(), pid = fork();
    if (pid != 0)
        return pid;
    if (dies_with_parent && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent))
        _exit(0);
    close_all_except((const int[]){from, to}, 2);
    /* poll comes first because reading a FIFO that has had no writer yet gives end of file. */
    for (char chunk[CHUNK_BYTES]; TEMP_FAILURE_RETRY(poll(&(struct pollfd){from, POLLIN, 0}, 1, -1)) > 0;) {
        ssize_t got = read(from, chunk, framed ? UINT16_MAX : sizeof(chunk));
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (got <= 0 || (framed && write_all(to, &(uint16_t){(uint16_t)got}, sizeof(uint16_t)) < 0) ||
            write_all(to, chunk, (size_t)got) < 0)
            break;
    }
    if (framed)
        write_all(to, &(uint16_t){0}, sizeof(uint16_t));
    _exit(0);
}

pid_t copier_start(int from, int to, bool dies_with_parent)
{
    return start_copying(from, to, dies_with_parent, false);
}

pid_t framing_copier_start(int from, int to)
{
    return start_copying(from, to, true, true);
}

void release_stdio(void)
{
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = 0; fd < 3 && nothing >= 0; fd++)
        dup2(nothing, fd);
}
