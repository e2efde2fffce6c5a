#include "cmd/runtier/image_child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/wire/layout.h"

enum { DESCRIPTORS_MAX = 8, STDERR_TAIL_BYTES = 900, SIGNAL_CHECK_MS = 200 };

static volatile sig_atomic_t interrupted;

static void note_interruption(int number)
{
    interrupted = number;
}

void watch_for_interruption(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (signal(numbers[i], note_interruption) == SIG_IGN)
            signal(numbers[i], SIG_IGN);
}

static int check_interruption(struct error *err)
{
    return interrupted ? fail(err, ERROR_CANCELLED, "cancelled; the store is as it was") : 0;
}

int await_readable(int fd, struct error *err)
{
    while (!interrupted && poll(&(struct pollfd){fd, POLLIN, 0}, 1, SIGNAL_CHECK_MS) <= 0)
        continue;
    return check_interruption(err);
}

static _Noreturn void exec_child(const char *const *argv, int *fds, size_t count, bool trusted)
{
    int kept[DESCRIPTORS_MAX];
    reset_signals();
    signal(SIGXFSZ, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    for (size_t i = 0; i < count; i++)
        fds[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, DESCRIPTORS_MAX);
    for (size_t i = 0; i < count; i++)
        if ((kept[i] = dup2(fds[i], (int)i)) < 0)
            _exit(EXIT_CANNOT_RUN);
    close_all_except(kept, count);
    execve(argv[0], (char *const *)argv, trusted ? environ : (char *const[]){NULL});
    const char *cause = strerror(errno);
    write_all(STDERR_FILENO, cause, strlen(cause));
    _exit(EXIT_NOT_FOUND);
}

int child_start(struct child *child, const char *const *argv, int output, const int *passed, size_t passed_count,
                bool trusted, struct error *err)
{
    *child = (struct child){.name = basename(argv[0]), .pid = 0, .stderr_fd = memfd_create("stderr", MFD_CLOEXEC)};
    AUTO_CLOSE int nothing = memfd_create("stdin", MFD_CLOEXEC);
    int fds[DESCRIPTORS_MAX] = {nothing, output < 0 ? child->stderr_fd : output, child->stderr_fd};
    for (size_t i = 0; i < passed_count; i++)
        fds[3 + i] = passed[i];
    if (nothing < 0 || child->stderr_fd < 0 || (child->pid = fork()) < 0)
        return fail_errno(err, "cannot start %s", child->name);
    if (child->pid == 0)
        exec_child(argv, fds, 3 + passed_count, trusted);
    return 0;
}

int child_finish(struct child *child, struct error *err)
{
    char stderr_text[STDERR_TAIL_BYTES + 1] = "";
    int status = -1;
    AUTO_CLOSE int ended = (int)syscall(SYS_pidfd_open, child->pid, 0);
    if (ended >= 0 && await_readable(ended, err) < 0)
        return -1;
    TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0));
    child->pid = 0;
    if (status == 0)
        return 0;
    off_t length = lseek(child->stderr_fd, 0, SEEK_END);
    ssize_t got = pread(child->stderr_fd, stderr_text, STDERR_TAIL_BYTES,
                        length > STDERR_TAIL_BYTES ? length - STDERR_TAIL_BYTES : 0);
    while (got > 0 && stderr_text[got - 1] == '\n')
        stderr_text[--got] = '\0';
    if (WIFSIGNALED(status))
        return fail(err, ERROR_SYSTEM, "%s was ended by signal %d%s%s", child->name, WTERMSIG(status),
                    *stderr_text ? ": " : "", stderr_text);
    return fail(err, ERROR_SYSTEM, "%s failed: %s", child->name, stderr_text);
}

void child_kill(struct child *child)
{
    if (child->pid > 0 && kill(child->pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(child->pid, NULL, 0));
    close_fd(&child->stderr_fd);
    *child = CHILD_NONE;
}
