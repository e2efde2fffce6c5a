#include "cmd/runtier/bench/command.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/wire/layout.h"

enum { KEPT_BYTES = 64 << 10, STDERR_TAIL_BYTES = 400 };

void *shared_memory(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        abort();
    return memory;
}

static char **null_terminated(const struct names *names)
{
    char **list = xcalloc(names->count + 1, sizeof(*list));
    return names->count ? memcpy(list, names->items, names->count * sizeof(*list)) : list;
}

static int set_up_child(const struct command *command, const int stdio[3])
{
    static const char unified[] = "/sys/fs/cgroup/unified";
    for (int fd = 0; fd < 3; fd++)
        if (dup2(stdio[fd], fd) < 0)
            return -1;
    close_all_except((const int[]){0, 1, 2}, 3);
    reset_signals();
    if (setsid() < 0 || chdir(command->directory) < 0)
        return -1;
    if (command->hides_unified_cgroups &&
        (unshare(CLONE_NEWNS) < 0 || umount2(unified, MNT_DETACH) < 0 || mount("tmpfs", unified, "tmpfs", 0, NULL) < 0))
        return -1;
    if (command->is_job && (setgroups(0, NULL) < 0 || setgid(NOBODY) < 0 || setuid(NOBODY) < 0 ||
                            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0))
        return -1;
    return 0;
}

static _Noreturn void exec_child(const struct command *command, const int stdio[3], int64_t *began)
{
    char **argv = null_terminated(&command->argv);
    environ = null_terminated(&command->env);
    if (set_up_child(command, stdio) == 0) {
        *began = clock_now();
        execvp(argv[0], argv);
    }
    dprintf(STDERR_FILENO, "%s", strerror(errno));
    _exit(EXIT_NOT_FOUND);
}

static bool read_some(int *fd, struct buffer *kept)
{
    char chunk[16384];
    ssize_t got = read(*fd, chunk, sizeof(chunk));
    if (got == 0)
        close_fd(fd);
    if (got > 0 && kept->length < KEPT_BYTES)
        buffer_append(kept, chunk, (size_t)got);
    return got > 0 && kept->length < KEPT_BYTES;
}

/* Feeds the child's stdin and reads its output. Returns whether the child exited before its timeout. */
static bool pump_stdio(const struct command *command, int child_fd, int ours[3], int cancel_fd, struct buffer *kept[3])
{
    int64_t deadline = clock_now() + command->timeout;
    for (size_t sent = 0; clock_now() < deadline;) {
        if (sent == command->input.length)
            close_fd(&ours[0]);
        struct pollfd watched[] = {{ours[0], POLLOUT, 0},
                                   {ours[1], POLLIN, 0},
                                   {ours[2], POLLIN, 0},
                                   {child_fd, POLLIN, 0},
                                   {command->is_job ? cancel_fd : -1, POLLIN, 0}};
        poll(watched, COUNT_OF(watched), clock_ms_until(deadline));
        if (watched[3].revents || watched[4].revents)
            return watched[3].revents;
        if (watched[0].revents) {
            ssize_t taken = write(ours[0], command->input.data + sent, command->input.length - sent);
            if (taken >= 0)
                sent += (size_t)taken;
            else if (errno != EAGAIN)
                sent = command->input.length;
        }
        for (int stream = 1; stream < 3; stream++)
            if (watched[stream].revents)
                read_some(&ours[stream], kept[stream]);
    }
    return false;
}

static int wait_for_child(const struct command *command, pid_t child, int ours[3], int cancel_fd, struct timing *timing,
                          struct error *err)
{
    AUTO_BUFFER struct buffer stderr_text = {0};
    struct buffer *kept[] = {NULL, &timing->output, &stderr_text};
    struct rusage usage = {0};
    int status = -1;
    AUTO_CLOSE int child_fd = (int)syscall(SYS_pidfd_open, child, 0);
    bool exited = child_fd >= 0 && pump_stdio(command, child_fd, ours, cancel_fd, kept);
    timing->wall_ns = clock_now();
    /* The child is not yet reaped, so its pid cannot have been reused and still names its own process group. */
    if (!exited || command->is_job)
        kill(-child, SIGKILL);
    kill(child, SIGKILL);
    wait4(child, &status, 0, &usage);
    timing->cpu_ns = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * SECOND +
                     (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000;
    for (int stream = 1; stream < 3; stream++)
        while (read_some(&ours[stream], kept[stream]))
            continue;
    if (exited && status == 0)
        return 0;
    while (stderr_text.length && stderr_text.data[stderr_text.length - 1] == '\n')
        buffer_truncate(&stderr_text, stderr_text.length - 1);
    return fail(err, ERROR_SYSTEM, "%.200s %s%s%s", command->argv.items[0], exited ? "failed" : "did not finish",
                stderr_text.length ? ": " : "",
                buffer_text(&stderr_text) +
                    (stderr_text.length > STDERR_TAIL_BYTES ? stderr_text.length - STDERR_TAIL_BYTES : 0));
}

int command_run(const struct command *command, int cancel_fd, struct timing *timing, struct error *err)
{
    int ours[3] = {-1, -1, -1}, theirs[3] = {-1, -1, -1}, outcome = 0;
    int64_t *began = shared_memory(sizeof(*began));
    *timing = (struct timing){0};
    for (int stream = 0, ends[2]; stream < 3 && (outcome = pipe2(ends, O_CLOEXEC)) == 0; stream++) {
        ours[stream] = ends[stream == 0];
        theirs[stream] = ends[stream != 0];
        fcntl(ours[stream], F_SETFL, O_NONBLOCK);
    }
    pid_t child = outcome < 0 ? -1 : fork();
    if (child == 0)
        exec_child(command, theirs, began);
    for (int stream = 0; stream < 3; stream++)
        close_fd(&theirs[stream]);
    outcome = child < 0 ? fail_errno(err, "cannot start %.200s", command->argv.items[0])
                        : wait_for_child(command, child, ours, cancel_fd, timing, err);
    timing->wall_ns -= *began;
    for (int stream = 0; stream < 3; stream++)
        close_fd(&ours[stream]);
    munmap(began, sizeof(*began));
    return outcome;
}
