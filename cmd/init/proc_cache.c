#include "cmd/init/proc_cache.h"

#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "cmd/init/activity.h"
#include "cmd/init/init.h"

#define CHECK_INTERVAL (100 * MILLISECOND)

/* Processes that have ended may keep a sixteenth of the memory. With its garbage, gVisor needs twice their size. */
enum { BYTES_PER_PROCESS = 200 << 10, MEMORY_SHARE = 16, PROCESSES_MIN = 8, CACHED_NAMES = 1000 };

static struct {
    struct operation operation;
    pid_t processes_allowed; /* between two flushes; 0 on another kernel */
    pid_t id_at_flush;       /* plus those that the init has taken since */
    int64_t next_check;
} cache;

/* Each number of leading zeros makes another name for the same descriptor. */
static void flush(void)
{
    static const char *const directories[] = {"fd", "fdinfo"};
    for (int name = 0; name < CACHED_NAMES; name++) {
        char path[sizeof("/proc/1/fdinfo/") + CACHED_NAMES / 4];
        snprintf(path, sizeof(path), "/proc/1/%s/%0*d", directories[name % 2], 1 + name / 4, name / 2 % 2);
        lstat(path, &(struct stat){0});
    }
}

static int do_nothing(void *unused)
{
    (void)unused;
    return 0;
}

/* Ids are given out in order, and gVisor shows the last one nowhere. So this starts a thread, and returns its id. */
static pid_t take_next_id(void)
{
    static alignas(16) char stack[4096];
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t id = clone(do_nothing, stack + sizeof(stack),
                     CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_VFORK, NULL);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return id;
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    (void)ready;
    if (!activity_may_start_processes())
        return;
    if (clock_now() >= cache.next_check) {
        pid_t id = take_next_id();
        /* The ids start again once they have run out. */
        if (id > 0 && abs(id - ++cache.id_at_flush) >= cache.processes_allowed) {
            flush();
            cache.id_at_flush = id;
        }
        cache.next_check = clock_now() + CHECK_INTERVAL;
    }
    operation_wake_at(operation, cache.next_check);
}

void proc_cache_begin(const struct wire_start *start)
{
    uint64_t fitting = start->memory_bytes / MEMORY_SHARE / BYTES_PER_PROCESS;
    if (cache.processes_allowed || start->kernel != KERNEL_USERSPACE || fitting >= CACHED_NAMES)
        return;
    cache.processes_allowed = (pid_t)MAX(fitting, PROCESSES_MIN);
    cache.next_check = clock_now() + CHECK_INTERVAL;
    cache.operation.advance = advance;
    operation_start(&cache.operation, &init.loop);
}
