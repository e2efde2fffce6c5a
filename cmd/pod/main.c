/*
 * Turns a Pod into a sandbox. It is static, since all but its first step run in the job's image.
 *
 *   runtier-pod fill MEMORY MILLICPUS PIDS    the init container
 *   runtier-pod start SECONDS LIMITS          PID 1 of the job's container, until it executes the init
 *   runtier-pod connect                       what the host starts by exec
 *
 * What the first two print goes to the node's logs, so nothing of a job may.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cmd/pod/pod.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/wire/link.h"
#include "runtime/wire/pod_layout.h"

static void tell_host(const struct error *err)
{
    AUTO_BUFFER struct buffer frame = {0};
    frame_append(&frame,
                 &(struct frame){FRAME_FAILED, CONTROL_CHANNEL, .body = err->message, .length = strlen(err->message)});
    write_all(STDOUT_FILENO, frame.data, frame.length);
}

static void start(const char *seconds, const char *limits, struct error *err)
{
    if (getpid() != 1) {
        error_set(err, ERROR_SANDBOX_FAILED, "the container shares its processes with another, so it gets no job");
        return;
    }
    pid_t holder = stream_take(clock_now() + strtol(seconds, NULL, 10) * SECOND, err);
    if (holder < 0)
        return;
    if (namespaces_enter(err) == 0 && directories_prepare(err) == 0) {
        AUTO_FREE char *flag = xformat(POD_INIT_FLAG "%d:%s", holder, limits);
        execv(SANDBOX_INIT, (char *const[]){SANDBOX_INIT, flag, NULL});
        error_set_errno(err, "cannot execute the init");
    }
    tell_host(err);
}

static int fill(char **numbers, struct error *err)
{
    struct limits limits = {0};
    limits.value[LIMIT_MEMORY] = strtoull(numbers[0], NULL, 10);
    limits.value[LIMIT_CPUS] = strtoull(numbers[1], NULL, 10);
    limits.value[LIMIT_PIDS] = strtoull(numbers[2], NULL, 10);
    return volume_fill(&limits, err);
}

int main(int argc, char **argv)
{
    struct error err;
    if (argc == 5 && strcmp(argv[1], "fill") == 0) {
        if (fill(argv + 2, &err) == 0)
            return 0;
    } else if (argc == 4 && strcmp(argv[1], "start") == 0) {
        start(argv[2], argv[3], &err);
    } else if (argc == 2 && strcmp(argv[1], "connect") == 0) {
        stream_give(&err);
    } else {
        error_set(&err, ERROR_INVALID_REQUEST, "it runs only in the Pods that its own release of runtier makes");
    }
    fprintf(stderr, "runtier-pod: %s\n", err.message);
    return EXIT_CANNOT_RUN;
}
