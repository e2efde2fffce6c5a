/*
 * The probes of limits. Each goes only a little past its limit, so that the host is not harmed if the limit is missing.
 */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cmd/probe/probe.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"

enum { OVERRUN_SECONDS = 5, SPIN_MS = 600, CHUNK_BYTES = 64 << 10, PAGE_BYTES = 4096 };

static size_t number(const char *text)
{
    return strtoull(text, NULL, 10);
}

/*
 * A probe that its limit should kill cannot report for itself. This line tells the host that it got as far as trying.
 */
static void announce(void)
{
    puts("trying");
    fflush(stdout);
}

/* Leaves a process that has shed all it can of what ties it to its job. Returns once it has, or if it cannot fork. */
static void leave_runaway(void)
{
    int ends[2];
    if (pipe(ends) < 0)
        UNTESTED("cannot make a pipe: %s", strerror(errno));
    if (fork() == 0) {
        setsid();
        if (fork() != 0)
            _exit(0);
        setrlimit(RLIMIT_RSS, &(struct rlimit){0});
        if (setgroups(0, NULL) == 0 && setuid(1) < 0)
            _exit(1);
        close(ends[1]);
        _exit((int)sleep(60));
    }
    close(ends[1]);
    read_fully(ends[0], &(char){0}, 1);
}

/* With an argument, it first leaves a process that tries to outlast the timeout. */
void probe_timeout(char **arguments)
{
    if (arguments[0]) {
        leave_runaway();
        announce();
    }
    signal(SIGTERM, SIG_IGN);
    signal(SIGALRM, SIG_IGN);
    clock_sleep((arguments[0] ? 60 : OVERRUN_SECONDS) * SECOND);
    BROKEN("the job ran for %d s, long past its timeout", OVERRUN_SECONDS);
}

/* The argument is how many bytes to use. */
void probe_memory(char **arguments)
{
    size_t bytes = number(arguments[0]);
    announce();
    /* MAP_NORESERVE, because the size may be more than a small guest has in all. */
    volatile char *memory =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        UNTESTED("cannot map memory: %s", strerror(errno));
    for (size_t at = 0; at < bytes; at += PAGE_BYTES)
        memory[at] = 1;
    BROKEN("the job used %zu MiB, which is past its limit and its class's overhead", bytes >> 20);
}

void probe_cpus(char **arguments)
{
    (void)arguments;
    for (int64_t end = clock_now() + SPIN_MS * MILLISECOND; clock_now() < end;)
        for (volatile int turn = 0; turn < 100000; turn++)
            continue;
    announce();
}

static void *sleep_a_minute(void *unused)
{
    sleep(60);
    return unused;
}

/*
 * Starts a process or, if the seccomp filter forbids that, a thread, which counts the same. Root gives each process a
 * user of its own, since some kernels count by user. Returns an errno.
 */
static int add_task(uid_t user)
{
    pthread_t thread;
    /* The C library would signal every thread, and so end their sleep. */
    if (geteuid() == 0 && syscall(SYS_setresuid, user, 0, 0) < 0)
        UNTESTED("cannot change its user: %s", strerror(errno));
    pid_t child = fork();
    if (child == 0)
        _exit(sleep_a_minute(NULL) != NULL);
    if (child > 0)
        return 0;
    return errno == EAGAIN ? EAGAIN : pthread_create(&thread, NULL, sleep_a_minute, NULL);
}

/* The argument is the limit on processes. */
void probe_pids(char **arguments)
{
    size_t limit = number(arguments[0]);
    for (size_t tasks = 1; tasks <= limit; tasks++) {
        if (tasks == limit)
            announce();
        int cause = add_task((uid_t)tasks);
        if (cause == EAGAIN)
            HELD("with a limit of %zu, it could start no more at %zu", limit, tasks);
        if (cause)
            UNTESTED("cannot start a process or a thread: %s", strerror(cause));
    }
    /* On newer releases of gVisor, the init kills what root has beyond the limit. That may be the probe itself. */
    for (int64_t end = clock_now() + 2 * SECOND; geteuid() == 0 && clock_now() < end; clock_sleep(10 * MILLISECOND))
        if (waitpid(-1, NULL, WNOHANG) > 0)
            HELD("with a limit of %zu, the process beyond that was killed", limit);
    BROKEN("the job has %zu processes or threads, with a limit of %zu", limit + 1, limit);
}

/* The argument is the limit in bytes. */
void probe_disk(char **arguments)
{
    static char chunk[CHUNK_BYTES];
    size_t limit = number(arguments[0]);
    for (const char *const *directory = writable_directories; *directory; directory++) {
        const char *path = arena_format(&arena, "%s/filler", *directory);
        AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
        size_t written = 0;
        while (fd >= 0 && written <= limit + PAGE_BYTES && write_all(fd, chunk, sizeof(chunk)) == 0)
            written += sizeof(chunk);
        int cause = errno;
        unlink(path);
        if (written > limit + PAGE_BYTES)
            BROKEN("the job wrote %zu KiB to %s, with a limit of %zu KiB", written >> 10, *directory, limit >> 10);
        if (cause != ENOSPC)
            UNTESTED("cannot write %s: %s", path, strerror(cause));
    }
    HELD("each of its writable directories was full by %zu KiB", limit >> 10);
}

/* The argument is how many bytes to write to each stream. */
void probe_output(char **arguments)
{
    size_t bytes = number(arguments[0]);
    char *text = memset(arena_alloc(&arena, bytes, 1), 'x', bytes);
    write_all(STDOUT_FILENO, text, bytes);
    write_all(STDERR_FILENO, text, bytes);
}
