/* One job of runtier's own on one class, watched more closely than a caller's. It is neither approved nor audited. */
#pragma once

#include "engine/prepared_sandbox.h"

struct trial {
    struct result result; /* its arena holds `env` */
    bool started;         /* its sandbox came up */
    char sandbox_id[RANDOM_ID_LENGTH + 1];
    struct names env; /* what the job was given, but for secrets and its network's variables */
    /* Opening the image and filter; up to a waiting init; the job with its files; clearing up. */
    int64_t prepare_ns, start_ns, job_ns, teardown_ns;
    uint64_t idle_memory, sandbox_cpu_ns, throttled_periods;
    bool has_cpu_quota;
};

/* Waits for the teardown. The result always gets a verdict. */
void trial_run(struct trial *trial, struct engine *engine, const struct plan *plan, const struct runtime_class *class,
               int cancel_fd);
void trial_free(struct trial *trial);
const char *trial_output(const struct trial *trial);
/* How the job ended, and the last of what it said on stderr. */
const char *trial_ending(struct arena *arena, const struct trial *trial);

/* Holds back SIGINT, SIGTERM and SIGHUP, and returns a descriptor that is readable from the first of them on. */
int interruption_watch(struct error *err);
/* Fails with ERROR_CANCELLED once there has been one. */
int interruption_check(int cancel_fd, struct error *err);

/* Reads `tree`, a changed copy of the policy's own, as if it were in the same file. Free `changed` either way. */
int policy_with_tree(struct policy *changed, const struct policy *policy, const struct node *tree, struct error *err);
