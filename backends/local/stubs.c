#include "backends/local/stubs.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>

#include "runtime/base/files.h"

void stubs_begin(struct stubs *stubs, const struct cgroup *cgroup)
{
    stubs->others = cgroup_processes(&stubs->arena, cgroup);
}

/* A failure is ignored, since it most likely means that the thread has ended. */
static void set_policy(const struct stubs *stubs, const struct cgroup *cgroup, int policy)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names processes = cgroup_processes(&arena, cgroup);
    for (size_t i = 0; i < processes.count; i++) {
        struct names threads = {0};
        if (!names_contain(&stubs->others, processes.items[i]))
            list_directory(&arena, AT_FDCWD, arena_format(&arena, "/proc/%s/task", processes.items[i]), &threads);
        for (size_t j = 0; j < threads.count; j++)
            sched_setscheduler((pid_t)strtol(threads.items[j], NULL, 10), policy, &(struct sched_param){0});
    }
}

bool stubs_demote(struct stubs *stubs, const struct cgroup *cgroup)
{
    stubs->are_demoted = stubs->others.count > 0;
    if (stubs->are_demoted)
        set_policy(stubs, cgroup, SCHED_IDLE);
    return stubs->are_demoted;
}

void stubs_restore(struct stubs *stubs, const struct cgroup *cgroup)
{
    if (stubs->are_demoted)
        set_policy(stubs, cgroup, SCHED_OTHER);
    stubs->are_demoted = false;
}
