/* The monitor's fronts and workers. It may have other children, from the shell that became it, and waits for none. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "server/monitor/monitor.h"

enum { STOP_SECONDS = 15 };

struct child {
    struct child *next;
    pid_t pid;
};

pid_t children_fork(struct monitor *monitor)
{
    pid_t pid = fork();
    if (pid > 0) {
        struct child *child = xcalloc(1, sizeof(*child));
        *child = (struct child){monitor->children, pid};
        monitor->children = child;
    }
    return pid;
}

static void forget(struct monitor *monitor, pid_t pid)
{
    struct child **link = &monitor->children;
    while (*link && (*link)->pid != pid)
        link = &(*link)->next;
    struct child *child = *link;
    if (child)
        *link = child->next;
    free(child);
}

void children_reap(struct monitor *monitor)
{
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
        forget(monitor, pid);
}

void children_close(struct monitor *monitor)
{
    for (int64_t deadline = clock_now() + STOP_SECONDS * SECOND; monitor->children && clock_now() < deadline;) {
        clock_sleep(MILLISECOND);
        children_reap(monitor);
    }
    while (monitor->children)
        forget(monitor, monitor->children->pid);
}
