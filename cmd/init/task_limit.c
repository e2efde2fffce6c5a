#include "cmd/init/task_limit.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/init/activity.h"
#include "cmd/init/children.h"
#include "cmd/init/init.h"
#include "runtime/base/files.h"

#define HIERARCHY "/dev/.cgroup"
#define CHECK_INTERVAL (20 * MILLISECOND)

static struct {
    struct operation operation;
    int dir, members;
    int cause; /* why there is no cgroup */
    uint64_t limit;
    int64_t next_check;
} tasks = {.dir = -1, .members = -1, .cause = EPERM};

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
    tasks.dir = open(HIERARCHY "/jobs", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    tasks.members = openat(tasks.dir, "cgroup.procs", O_WRONLY | O_CLOEXEC);
    return tasks.members < 0 || umount2(HIERARCHY, MNT_DETACH) < 0 ? -1 : rmdir(HIERARCHY);
}

/* The list is in the order of the ids. One that was killed the last time and is still there counts again. */
static void kill_newest(uint64_t excess)
{
    AUTO_BUFFER struct buffer members = {0};
    struct error ignored;
    read_file(tasks.dir, "cgroup.procs", 1 << 20, &members, &ignored);
    for (uint64_t killed = 0; killed < excess && members.length;) {
        const char *before = memrchr(members.data, '\n', members.length - 1),
                   *line = before ? before + 1 : members.data;
        pid_t pid = (pid_t)strtol(line, NULL, 10);
        killed += children_status_of(pid).threads;
        if (pid > 1)
            kill(pid, SIGKILL);
        buffer_truncate(&members, (size_t)(line - members.data));
    }
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    (void)ready;
    if (!activity_may_start_processes())
        return;
    if (clock_now() >= tasks.next_check) {
        uint64_t count = count_tasks();
        if (count > tasks.limit)
            kill_newest(count - tasks.limit);
        tasks.next_check = clock_now() + CHECK_INTERVAL;
    }
    operation_wake_at(operation, tasks.next_check);
}

static bool has_several_cgroups(void)
{
    char list[1024] = "";
    read_line_file(AT_FDCWD, "/proc/self/cgroup", list, sizeof(list));
    return strchr(list, '\n') != NULL;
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
    tasks.limit = start->process_limit + 1;
    if (tasks.cause || set_maximum(tasks.limit) < 0)
        init_fail("this gVisor cannot keep limits.pids across users (%s), which `user: image` and `user: root` need; "
                  "install a newer one",
                  strerror(tasks.cause ? tasks.cause : errno));
    if (!tasks.operation.advance && has_several_cgroups()) {
        tasks.operation.advance = advance;
        operation_start(&tasks.operation, &init.loop);
    }
    /* A process that is moved into a cgroup is never refused. */
    return count_tasks() < tasks.limit;
}

int task_limit_fd(void)
{
    return tasks.members;
}

int task_limit_enter(void)
{
    return tasks.members < 0 ? 0 : write_all(tasks.members, "0", 1);
}
