/* Runs and times a program on the host. The program gets pipes for its stdio, and only the given variables. */
#pragma once

#include <stdint.h>

#include "runtime/base/user.h"
#include "runtime/policy/request.h"

struct command {
    struct names argv, env; /* a program without a slash is looked for in the PATH of `env` */
    const char *directory;
    struct bytes input;
    int64_t timeout;
    /*
     * A job runs as nobody, and is killed with its process group. This is false for a runtime, because killing one
     * would leave its sandbox behind.
     */
    bool is_job;
    bool hides_unified_cgroups;
};

struct timing {
    struct buffer output;
    int64_t wall_ns, cpu_ns; /* both are measured from exec to exit */
};

/* Fails unless the program exits 0. The caller frees `timing->output` either way. */
int command_run(const struct command *command, int cancel_fd, struct timing *timing, struct error *err);
/* Returns zeroed memory that children share with their parent. Release it with munmap. */
void *shared_memory(size_t bytes) __attribute__((returns_nonnull));
