#include "cmd/init/task_limit.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/init/init.h"
#include "runtime/base/files.h"

#define HIERARCHY "/dev/.cgroup"

static struct {
    int dir, members;
    int cause;      /* why there is no cgroup */
    uint64_t slack; /* newer releases allow one task more than pids.max */
} tasks = {.dir = -1, .members = -1, .cause = EPERM};

static int do_nothing(void *unused)
{
    (void)unused;
    return 0;
}

pid_t task_try_thread(void)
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

static int set_maximum(uint64_t count)
{
    AUTO_FREE char *text = xformat("%" PRIu64, count);
    AUTO_CLOSE int maximum = openat(tasks.dir, "pids.max", O_WRONLY | O_CLOEXEC);
    return maximum < 0 ? -1 : write_all(maximum, text, strlen(text));
}

static uint64_t count_tasks(void)
{
    char text[24] = "";
    read_line_file(tasks.dir, "pids.current", text, sizeof(text));
    return strtoull(text, NULL, 10);
}

static int make_cgroup(void)
{
    if (mkdir(HIERARCHY, 0700) < 0 || mount("cgroup", HIERARCHY, "cgroup", 0, "pids") < 0 ||
        mkdir(HIERARCHY "/jobs", 0700) < 0)
        return -1;
    AUTO_CLOSE int outside = open(HIERARCHY "/cgroup.procs", O_WRONLY | O_CLOEXEC);
    tasks.dir = open(HIERARCHY "/jobs", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    tasks.members = openat(tasks.dir, "cgroup.procs", O_WRONLY | O_CLOEXEC);
    if (outside < 0 || tasks.members < 0 || umount2(HIERARCHY, MNT_DETACH) < 0 || rmdir(HIERARCHY) < 0 ||
        set_maximum(1) < 0 || task_limit_enter() < 0)
        return -1;
    tasks.slack = task_try_thread() > 0;
    for (int64_t began = clock_now(); count_tasks() > 1 && clock_now() < began + SECOND;)
        clock_back_off(began);
    return write_all(outside, "0", 1);
}

void task_limit_setup(void)
{
    /* A failure is reported with the first job, when the host has seen whether this kernel is gVisor's at all. */
    if (prctl(PR_CAPBSET_READ, CAP_SYS_ADMIN, 0, 0, 0) > 0)
        tasks.cause = make_cgroup() < 0 ? errno : 0;
}

bool task_limit_admits(const struct wire_start *start)
{
    /* Unlike RLIMIT_NPROC, the cgroup counts the job's first process too. */
    uint64_t limit = start->process_limit + 1;
    if (tasks.cause || set_maximum(limit - tasks.slack) < 0)
        init_fail("this gVisor cannot keep limits.pids across users (%s), which `user: image` and `user: root` need; "
                  "install a newer one",
                  strerror(tasks.cause ? tasks.cause : errno));
    /* A process that is moved into a cgroup is never refused. */
    return count_tasks() < limit;
}

int task_limit_fd(void)
{
    return tasks.members;
}

int task_limit_enter(void)
{
    return tasks.members < 0 ? 0 : write_all(tasks.members, "0", 1);
}
