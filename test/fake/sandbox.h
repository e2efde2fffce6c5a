/*
 * A sandbox that isolates nothing and needs no root, for unit tests and fuzzing. Whoever uses it plays the init on the
 * other ends of its two pipes, and decides its events and usage.
 */
#pragma once

#include "runtime/sandbox/job.h"

struct fake_sandbox {
    int init_input, init_output; /* the init's ends */
    struct sandbox_usage usage;
    bool shares_kernel, refuses_limits;

    /* What the supervisor has done to it. */
    struct limits limits;
    unsigned modes_seen; /* a bit for each */
    bool is_killed;

    struct supervisor supervisor;
    struct runtime_class class;
    struct secrets secrets;
    int events;
};

/* Opens its supervisor, and says that it is ready. It must not be moved afterwards. */
void fake_sandbox_open(struct fake_sandbox *fake, enum sandbox_use use);
void fake_sandbox_send_event(const struct fake_sandbox *fake, struct sandbox_event event);
void fake_sandbox_close(struct fake_sandbox *fake);
/* A job with small limits, and no streams but those in its result. */
struct job_request fake_job_request(const char *const *argv, struct result *result);
