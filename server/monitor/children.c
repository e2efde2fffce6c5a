#include "server/monitor/children.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/memory.h"

enum { STOP_SECONDS = 15 };

struct child {
    struct child *next;
    pid_t pid;
};

static struct child *children;

pid_t children_fork(void)
{
    pid_t pid = fork();
    if (pid > 0) {
        struct child *child = xcalloc(1, sizeof(*child));
        *child = (struct child){.next = children, .pid = pid};
        children = child;
    }
    return pid;
}

static void forget(pid_t pid)
{
    struct child **link = &children;
    while (*link && (*link)->pid != pid)
        link = &(*link)->next;
    struct child *child = *link;
    if (child)
        *link = child->next;
    free(child);
}

bool children_include(pid_t pid)
{
    const struct child *child = children;
    while (child && child->pid != pid)
        child = child->next;
    return child != NULL;
}

void children_reap(void)
{
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
        forget(pid);
}

void children_close(void)
{
    for (int64_t deadline = clock_now() + STOP_SECONDS * SECOND; children && clock_now() < deadline;) {
        clock_sleep(MILLISECOND);
        children_reap();
    }
    while (children)
        forget(children->pid);
}
