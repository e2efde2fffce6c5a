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
#include "runtime/base/text.h"

#define OOM_CHECK_INTERVAL (100 * MILLISECOND)

struct process_status {
    char state;
    pid_t parent;
};

static sigset_t handled;
static int wake[2];
static uint64_t earlier_oom_kills; /* UINT64_MAX outside a guest */
static int64_t next_oom_check;
static bool holds_variables; /* the main process does */

/* Outside the handlers these are written only while `handled` is blocked. */
static pid_t main_process, resident;
static int64_t started;
static struct wire_exit verdict;
static volatile sig_atomic_t over = true, resident_woke;

/* The first ending counts. */
static void end_job(enum job_ending ending, int value)
{
    if (over)
        return;
    over = true;
    verdict.wall_ns = (uint64_t)(clock_now() - started);
    verdict.ending = (uint16_t)ending;
    verdict.value = (uint32_t)value;
    /* The resident has to be picked out from the rest, which is no work for a signal handler. */
    kill(-1, resident ? SIGSTOP : SIGKILL);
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
    if (child == resident) {
        resident = 0;
        verdict.flags |= EXIT_LOST_VARIABLES;
    }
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

static void handle_as_in_a_job(int number)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_mask = handled, .sa_flags = SA_RESTART | SA_NOCLDSTOP};
    sigaction(number, &action, NULL);
}

int lifetime_setup(struct channel *channel)
{
    static const int numbers[] = {SIGCHLD, SIGALRM, SIGTERM, SIGINT, SIGHUP};
    sigemptyset(&handled);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&handled, numbers[i]);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        handle_as_in_a_job(numbers[i]);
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

static void stop_guarding_resident(void)
{
    sigprocmask(SIG_BLOCK, &handled, NULL);
    handle_as_in_a_job(SIGCHLD);
    if (resident_woke) {
        resident = 0;
        verdict.flags |= EXIT_LOST_VARIABLES;
        lifetime_end_all();
        verdict.peak_resident_bytes = 0;
    }
    resident_woke = false;
}

void lifetime_begin(const struct job *job)
{
    /* An alarm left from the last job must not end this one. */
    sigset_t alarm_only;
    sigemptyset(&alarm_only);
    sigaddset(&alarm_only, SIGALRM);
    sigtimedwait(&alarm_only, NULL, &(struct timespec){0});

    verdict = (struct wire_exit){0};
    main_process = 0;
    if (resident)
        stop_guarding_resident();
    while (resident && reap_one(WNOHANG))
        continue;
    /* Its variables are lost unless it finishes the job by itself. */
    if (job->start.python == PYTHON_SESSION)
        holds_variables = true;
    earlier_oom_kills = job->start.in_guest ? count_oom_kills() : UINT64_MAX;
    over = false;
    started = clock_now();
    next_oom_check = started + OOM_CHECK_INTERVAL;
    set_alarm(job->start.timeout_ms);
}

void lifetime_follow(pid_t process, int exec_errno)
{
    main_process = process;
    if (process == resident)
        resident = 0;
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

int lifetime_watch_memory(void)
{
    if (earlier_oom_kills == UINT64_MAX)
        return -1;
    if (clock_now() >= next_oom_check) {
        if (count_oom_kills() > earlier_oom_kills)
            lifetime_kill();
        next_oom_check = clock_now() + OOM_CHECK_INTERVAL;
    }
    return clock_ms_until(next_oom_check);
}

void lifetime_end_sparing_main(int exit_code)
{
    sigprocmask(SIG_BLOCK, &handled, NULL);
    if (!over) {
        resident = main_process;
        holds_variables = false;
    }
    end_job(ENDED_EXITED, exit_code);
}

pid_t lifetime_resident(void)
{
    return resident;
}

/* The state is 0 if the process has gone. */
static struct process_status read_status(pid_t pid)
{
    AUTO_FREE char *path = xformat("/proc/%d/stat", pid);
    char line[256] = "";
    read_line_file(AT_FDCWD, path, line, sizeof(line));
    const char *after_name = strrchr(line, ')');
    if (!after_name || strlen(after_name) < strlen(") S 1"))
        return (struct process_status){0};
    return (struct process_status){after_name[2], (pid_t)strtol(after_name + 3, NULL, 10)};
}

/* The resident's own dead children stay until it runs again. Returns whether any other process was still there. */
static bool kill_all_but_resident(void)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names entries = {0};
    bool found = false;
    list_directory(&arena, AT_FDCWD, "/proc", &entries);
    for (size_t i = 0; i < entries.count; i++) {
        pid_t pid = (pid_t)strtol(entries.items[i], NULL, 10);
        if (pid <= 1 || pid == resident || kill(pid, SIGKILL) < 0)
            continue;
        struct process_status status = read_status(pid);
        found |= status.state && (status.state != 'Z' || status.parent != resident);
    }
    return found;
}

/* The job may have killed it just now. gVisor goes on reporting a stop until the killed process has run, so its state
 * has to agree. That is bounded, since a job can leave it with a dead first thread, which never shows as stopped. */
static void await_stop_or_end_of_resident(void)
{
    for (int64_t deadline = clock_now() + 2 * SECOND; resident && clock_now() < deadline;) {
        /* Its stop is never taken, so that it can be looked at again and again. */
        waitid(P_PID, (id_t)resident, &(siginfo_t){0}, WSTOPPED | WEXITED | WNOWAIT);
        while (resident && reap_one(WNOHANG))
            continue;
        if (!resident || read_status(resident).state == 'T')
            return;
        clock_sleep(MILLISECOND / 10);
    }
}

void lifetime_end_all(void)
{
    while (resident && kill_all_but_resident())
        if (!reap_one(WNOHANG))
            clock_sleep(MILLISECOND);
    await_stop_or_end_of_resident();
    if (resident)
        return;
    /* Again after each one, in case a fork slipped past the last round. */
    do
        kill(-1, SIGKILL);
    while (reap_one(0));
}

static void end_resident_if_awake(int number, siginfo_t *news, void *context)
{
    (void)number, (void)context;
    int saved_errno = errno;
    siginfo_t stopped = {0};
    waitid(P_PID, (id_t)resident, &stopped, WSTOPPED | WNOHANG | WNOWAIT);
    if (news->si_code == CLD_CONTINUED || stopped.si_pid != resident) {
        resident_woke = true;
        kill(-1, SIGKILL);
    }
    errno = saved_errno;
}

void lifetime_guard_resident(void)
{
    sigset_t child_only;
    if (!resident)
        return;
    sigemptyset(&child_only);
    sigaddset(&child_only, SIGCHLD);
    sigaction(SIGCHLD, &(struct sigaction){.sa_sigaction = end_resident_if_awake, .sa_flags = SA_SIGINFO | SA_RESTART},
              NULL);
    /* It may have woken already, when that raised no signal. */
    end_resident_if_awake(SIGCHLD, &(siginfo_t){0}, NULL);
    sigprocmask(SIG_UNBLOCK, &child_only, NULL);
}

struct wire_exit lifetime_finish(void)
{
    char byte;
    sigprocmask(SIG_BLOCK, &handled, NULL);
    set_alarm(0);
    TEMP_FAILURE_RETRY(read(wake[0], &byte, 1));
    lifetime_end_all();
    verdict.flags |= holds_variables ? EXIT_LOST_VARIABLES : 0;
    holds_variables = false;
    if (earlier_oom_kills != UINT64_MAX && count_oom_kills() > earlier_oom_kills)
        verdict.flags |= EXIT_SAW_OOM_KILL;
    return verdict;
}
