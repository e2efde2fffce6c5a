#include "cmd/init/pod.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "cmd/init/activity.h"
#include "cmd/init/children.h"
#include "cmd/init/init.h"
#include "cmd/init/pod_usage.h"
#include "runtime/base/field.h"
#include "runtime/base/process.h"
#include "runtime/base/text.h"

#define REPORT_INTERVAL (100 * MILLISECOND)
#define MEMORY_CHECK_INTERVAL (20 * MILLISECOND)

static struct {
    struct operation operation;
    bool is_gvisor;
    uint64_t job_memory, container_memory, millicpus;
    uint64_t idle_memory, own_oom_kills;
    int64_t next_report, next_memory_check;
    struct wire_usage reported;
} pod;

void pod_report_usage(void)
{
    if (!operation_is_running(&pod.operation))
        return;
    struct wire_usage usage = pod.is_gvisor ? gvisor_usage() : cgroup_usage();
    usage.oom_kills += pod.own_oom_kills;
    if (memcmp(&usage, &pod.reported, sizeof(usage)) != 0)
        link_send(&init.link, (struct frame){FRAME_USAGE, CONTROL_CHANNEL, &usage});
    pod.reported = usage;
    pod.next_report = clock_now() + REPORT_INTERVAL;
}

/*
 * At the Pod's limit the node kills all of gVisor, and few runtimes then say why. So the init ends the job at the job's
 * own limit, which is lower by the class's overhead.
 */
static void check_memory(void)
{
    if (gvisor_holds_more_than(pod.idle_memory + pod.job_memory)) {
        kill(-1, SIGKILL);
        pod.own_oom_kills++;
        pod_report_usage();
    }
    pod.next_memory_check = clock_now() + MEMORY_CHECK_INTERVAL;
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    (void)ready;
    /* The Pod is being deleted. That is not a job's verdict, and the host gets the reason from the API server. */
    if (children_stop_requests())
        _exit(EXIT_CANNOT_RUN);
    if (!activity_may_start_processes())
        return;
    if (pod.is_gvisor && clock_now() >= pod.next_memory_check)
        check_memory();
    if (clock_now() >= pod.next_report && link_has_room(&init.link))
        pod_report_usage();
    if (link_has_room(&init.link))
        operation_wake_at(operation, pod.next_report);
    if (pod.is_gvisor)
        operation_wake_at(operation, pod.next_memory_check);
}

static uint64_t take_number(const char **text)
{
    char *end;
    uint64_t number = strtoull(*text, &end, 10);
    if (number == 0)
        init_fail("the init got bad settings for its Pod; make init_image the image of this release");
    *text = end + (*end == ':');
    return number;
}

void pod_setup(const char *settings)
{
    struct kernel_identity kernel;
    kernel_identify(&kernel);
    pod.is_gvisor = kernel_is_gvisor(&kernel);
    children_overlook((pid_t)take_number(&settings));
    pod.job_memory = take_number(&settings);
    pod.container_memory = take_number(&settings);
    pod.millicpus = take_number(&settings);
    pod.idle_memory = pod.is_gvisor ? gvisor_usage().memory_held : 0;
    pod.operation.advance = advance;
    operation_start(&pod.operation, &init.loop);
}

/* The kubelet and the runtime add these to those of the image. */
static bool is_added_by_node(const char *variable)
{
    for (const char *const *prefix = KEYS("KUBERNETES_SERVICE_", "KUBERNETES_PORT", "HOSTNAME=", "HOME="); *prefix;
         prefix++)
        if (starts_with(variable, *prefix))
            return true;
    return false;
}

void pod_greet(void)
{
    if (!operation_is_running(&pod.operation))
        return;
    const char *missing = pod.is_gvisor ? NULL : cgroup_missing_limit(pod.container_memory, pod.millicpus);
    if (missing)
        init_fail("the Pod's cgroup does not have its %s limit, so it gets no job; have the kubelet enforce limits",
                  missing);
    for (char **variable = environ; *variable; variable++)
        if (!is_added_by_node(*variable))
            link_send_text(&init.link, FRAME_IMAGE_ENV, CONTROL_CHANNEL, *variable);
    /* gVisor would let the job read the rest through /proc. */
    erase_environment();
    pod_report_usage();
}
