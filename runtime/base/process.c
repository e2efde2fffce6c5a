#include "runtime/base/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"

enum { OUTPUT_MAX = 4096 };

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && (status.st_mode & 0111);
}

const char *find_program(struct arena *arena, const char *name)
{
    if (name[0] == '/')
        return is_program(name) ? name : NULL;
    const char *inherited = getenv("PATH");
    char *search = arena_format(arena, "%s:%s", inherited ? inherited : "", SYSTEM_PATH);
    for (const char *directory; (directory = strsep(&search, ":"));) {
        const char *path = arena_format(arena, "%s/%s", directory, name);
        if (directory[0] == '/' && is_program(path))
            return path;
    }
    return NULL;
}

void erase_variable(const char *name)
{
    char *value = getenv(name);
    if (value)
        explicit_bzero(value, strlen(value));
    unsetenv(name);
}

void erase_environment(void)
{
    for (char **variable = environ; variable && *variable; variable++)
        explicit_bzero(*variable, strlen(*variable));
    clearenv();
}

const char *helper_path(struct arena *arena, const char *name)
{
    char self[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", self, sizeof(self) - 1);
    self[length > 0 ? length : 0] = '\0';
    const char *slash = strrchr(self, '/');
    return arena_format(arena, "%.*s/../libexec/runtier/%s", slash ? (int)(slash - self) : 0, self, name);
}

/* Where there is no close_range, as on older gVisor, trying every number up to the limit would take seconds. */
static bool close_listed_between(unsigned first, unsigned last)
{
    DIR *listing = opendir("/proc/self/fd");
    if (!listing)
        return false;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        unsigned long fd = strtoul(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && fd >= first && fd <= last && (int)fd != dirfd(listing))
            close((int)fd);
    }
    closedir(listing);
    return true;
}

static void close_between(unsigned first, unsigned last)
{
    struct rlimit open_files;
    if (syscall(SYS_close_range, first, last, 0) == 0 || close_listed_between(first, last) ||
        getrlimit(RLIMIT_NOFILE, &open_files) < 0)
        return;
    for (rlim_t fd = first; fd <= last && fd < open_files.rlim_cur; fd++)
        close((int)fd);
}

void close_all_except(const int *kept, size_t count)
{
    for (unsigned from = 0;;) {
        unsigned next = UINT_MAX;
        for (size_t i = 0; i < count; i++)
            if (kept[i] >= 0 && (unsigned)kept[i] >= from && (unsigned)kept[i] < next)
                next = (unsigned)kept[i];
        if (next > from)
            close_between(from, next - 1);
        if (next == UINT_MAX)
            return;
        from = next + 1;
    }
}

int lower_rlimit(int resource, rlim_t soft, rlim_t hard)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return -1;
    limit.rlim_max = hard < limit.rlim_max ? hard : limit.rlim_max;
    limit.rlim_cur = soft < limit.rlim_max ? soft : limit.rlim_max;
    return setrlimit(resource, &limit);
}

void reset_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

int run_for_output(const char *const *argv, int64_t deadline, struct buffer *output, struct error *err)
{
    int out[2], in[2];
    if (pipe2(out, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot make a pipe");
    AUTO_CLOSE int reading = out[0];
    pid_t child = fork();
    if (child == 0) {
        reset_signals();
        if (setsid() >= 0 && pipe2(in, O_CLOEXEC) == 0 && dup2(in[0], 0) >= 0 && dup2(out[1], 1) >= 0 &&
            dup2(out[1], 2) >= 0)
            execv(argv[0], (char *const *)argv);
        _exit(127);
    }
    close_fd(&out[1]);
    if (child < 0)
        return fail_errno(err, "cannot start %s", argv[0]);

    ssize_t got = 1;
    while (got > 0 && output->length < OUTPUT_MAX &&
           poll(&(struct pollfd){reading, POLLIN, 0}, 1, clock_ms_until(deadline)) > 0) {
        got = read(reading, buffer_reserve(output, OUTPUT_MAX), OUTPUT_MAX - output->length);
        buffer_commit(output, got > 0 ? (size_t)got : 0);
    }
    siginfo_t ended = {0};
    while (waitid(P_PID, (id_t)child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && !ended.si_pid &&
           clock_now() < deadline)
        clock_sleep(MILLISECOND);
    /* The child is not yet reaped, so its pid cannot have been reused and still names its own process group. */
    kill(-child, SIGKILL);
    kill(child, SIGKILL);
    int status = -1;
    waitpid(child, &status, 0);
    if (status != 0)
        return fail(err, ERROR_SYSTEM, "%s %s", argv[0], ended.si_pid ? "failed" : "did not finish in time");
    return 0;
}
