/* Timing a program on the host. It gets pipes for its streams, and only the given variables. */
#pragma once

#include <stdint.h>

#include "runtime/policy/request.h"

enum { NOBODY = 65534 };

struct command {
    struct names argv, env; /* a program without a slash is looked for in the PATH of `env` */
    const char *directory;
    struct bytes input;
    int64_t timeout;
    /* Runs as nobody, and is ended with its process group. A runtime is not: killing it would leave its sandbox. */
    bool is_job;
    bool hides_unified_cgroups;
};

struct timing {
    struct buffer output;
    int64_t wall_ns, cpu_ns; /* from its exec to its exit */
};

/* Fails unless it exits 0. Free the output either way. */
int command_run(const struct command *command, int cancel_fd, struct timing *timing, struct error *err);
/* Zeroed memory that children share with their parent; release it with munmap. */
void *shared_memory(size_t bytes) __attribute__((returns_nonnull));
