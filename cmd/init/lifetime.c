#include "cmd/init/lifetime.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"

static sigset_t handled;
static int wake[2];
static uint64_t earlier_oom_kills;

/* Outside the handlers these are written only while `handled` is blocked. */
static pid_t main_process;
static int64_t started;
static struct wire_exit verdict;
static volatile sig_atomic_t over = true;

/* The first ending counts. */
static void end_job(enum job_ending ending, int value)
{
    if (over)
        return;
    over = true;
    verdict.wall_ns = (uint64_t)(clock_now() - started);
    verdict.ending = (uint16_t)ending;
    verdict.value = (uint32_t)value;
    kill(-1, SIGKILL);
    write_all(wake[1], "", 1);
}

static bool reap_one(int options)
{
    int status;
    struct rusage usage = {0};
    pid_t child = wait4(-1, &status, options | __WALL, &usage);
    if (child <= 0)
        return false;
    if ((uint64_t)usage.ru_maxrss * 1024 > verdict.peak_resident_bytes)
        verdict.peak_resident_bytes = (uint64_t)usage.ru_maxrss * 1024;
    if (child == main_process && WIFEXITED(status))
        end_job(ENDED_EXITED, WEXITSTATUS(status));
    else if (child == main_process && WIFSIGNALED(status))
        end_job(ENDED_SIGNALED, WTERMSIG(status));
    return true;
}

static void on_signal(int number)
{
    int saved_errno = errno;
    /* Bounded, or a job that makes orphans fast enough could keep the deadline's signal waiting. */
    int reaped = 0;
    while (reaped < 256 && reap_one(WNOHANG))
        reaped++;
    if (reaped == 256)
        kill(getpid(), SIGCHLD);
    if (number != SIGCHLD)
        end_job(number == SIGALRM ? ENDED_DEADLINE : ENDED_KILLED, 0);
    errno = saved_errno;
}

int lifetime_setup(struct channel *channel)
{
    static const int numbers[] = {SIGCHLD, SIGALRM, SIGTERM, SIGINT, SIGHUP};
    sigemptyset(&handled);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&handled, numbers[i]);
    struct sigaction action = {.sa_handler = on_signal, .sa_mask = handled, .sa_flags = SA_RESTART | SA_NOCLDSTOP};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaction(numbers[i], &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_BLOCK, &handled, NULL);
    if (pipe2(wake, O_CLOEXEC) < 0)
        channel_fail(channel, "the init cannot make a pipe: %s", strerror(errno));
    return wake[0];
}

static void set_alarm(uint64_t milliseconds)
{
    struct itimerval timer = {.it_value = {(time_t)(milliseconds / 1000), (suseconds_t)(milliseconds % 1000 * 1000)}};
    setitimer(ITIMER_REAL, &timer, NULL);
}

static uint64_t count_oom_kills(void)
{
    AUTO_BUFFER struct buffer counters = {0};
    struct error ignored;
    read_file(AT_FDCWD, "/proc/vmstat", 1 << 20, &counters, &ignored);
    const char *line = strstr(buffer_text(&counters), "\noom_kill ");
    return line ? strtoull(line + strlen("\noom_kill "), NULL, 10) : 0;
}

void lifetime_begin(struct channel *channel, struct job *job, const int stdio[3])
{
    /* An alarm left from the last job must not end this one. */
    sigset_t alarm_only;
    sigemptyset(&alarm_only);
    sigaddset(&alarm_only, SIGALRM);
    sigtimedwait(&alarm_only, NULL, &(struct timespec){0});

    int exec_errno;
    verdict = (struct wire_exit){0};
    earlier_oom_kills = job->start.in_guest ? count_oom_kills() : UINT64_MAX;
    over = false;
    started = clock_now();
    set_alarm(job->start.timeout_ms);
    main_process = spawn_job(channel, job, stdio, &exec_errno);
    if (exec_errno)
        end_job(ENDED_EXEC_FAILED, exec_errno);
    sigprocmask(SIG_UNBLOCK, &handled, NULL);
}

bool lifetime_is_over(void)
{
    return over;
}

void lifetime_kill(void)
{
    kill(getpid(), SIGTERM);
}

struct wire_exit lifetime_finish(void)
{
    char byte;
    sigprocmask(SIG_BLOCK, &handled, NULL);
    set_alarm(0);
    TEMP_FAILURE_RETRY(read(wake[0], &byte, 1));
    /* Again after each one, in case a fork slipped past the last round. */
    do
        kill(-1, SIGKILL);
    while (reap_one(0));
    if (earlier_oom_kills != UINT64_MAX && count_oom_kills() > earlier_oom_kills)
        verdict.flags |= EXIT_SAW_OOM_KILL;
    return verdict;
}
