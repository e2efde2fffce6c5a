/*
 * Taking the measurements. Each is a number of rounds after one to warm up, in which the runners take turns. A runner
 * that fails is dropped from that measurement and listed as skipped; only an interruption stops the whole.
 */
#pragma once

#include "cmd/runtier/bench/command.h"
#include "cmd/runtier/bench/results.h"
#include "cmd/runtier/trial/listener.h"
#include "cmd/runtier/trial/trial.h"

#define SERVED_NAME "bench.runtier.invalid"
enum { POOL_SIZE = 4, RUNNERS_MAX = 64, CLASSES_MAX = 24 };

/* A way of running a program. */
struct runner {
    struct contender about;
    const struct runtime_class *class; /* of a class, or of its bare runtime */
    size_t number;                     /* of that class, in the names of its roles */
    struct command bare;               /* runs /bin/true */
    const char *program;               /* of a peer */
    const char *runtime;               /* that a peer is to use instead of its default */
    const char *cgroup;                /* beneath which a peer is to make its own */
    /* Appends the words that come before a job's command. */
    void (*wrap)(struct arena *arena, const struct runner *peer, const struct plan *plan, const char *scratch,
                 struct names *argv);
};

struct bench {
    struct arena arena;
    struct engine engine;
    struct policy users_policy;
    /* The user's classes under the built-in limits, each with the roles plain-N, served-N and pooled-N. */
    struct policy policy;
    struct listener listener;
    struct results results;
    struct runner runners[RUNNERS_MAX];
    size_t runner_count;

    bool quick;
    unsigned rounds; /* 0 to leave that to each measurement */
    const char *self;
    const char *scratch;      /* a tmpfs that only this process and its children see */
    const char *policy_path;  /* `policy`, for `runtier run` and `serve` */
    const char *state_path;   /* theirs too, so that their records stay out of the real audit log */
    struct names own_env;     /* for those, and for runtimes and peers */
    struct lease peers_lease; /* for that cgroup; its id is empty until it is taken */
    int cancel, lock;
};

struct measurement {
    const char *name;
    unsigned rounds, quick_rounds;
    unsigned kinds; /* a bit for each kind of runner that takes part */
    /* Runs once, and records the figures if `counts`. ERROR_UNSUPPORTED is a reason to skip, not a failure. */
    int (*take)(struct bench *bench, const struct runner *runner, void *context, bool counts, struct error *err);
    void *context;
    bool is_single; /* one round that warms itself up */
};

/* The engine must be open, and the user's policy loaded. Close the bench whether or not this fails. */
int bench_open(struct bench *bench, const struct names *classes, bool with_peers, struct error *err);
void bench_close(struct bench *bench);
/* Fails only if it is interrupted. */
int bench_measure(struct bench *bench, const struct measurement *measurement, struct error *err);
struct series *bench_record(struct bench *bench, const struct row *row, const struct runner *runner,
                            const char *baseline, double value);
double milliseconds(int64_t nanoseconds);
/* Waits until the sandboxes of `runtier run` have been torn down. */
void bench_await_teardown(const struct bench *bench);
/* Such as "plain-0". */
const char *role_for(struct arena *arena, const char *kind, const struct runner *runner);
/* Runs a verb of runtier, which is the first argument, in the plain role of the runner. */
int bench_run_cli(struct bench *bench, const struct runner *runner, const char *const *arguments, struct timing *timing,
                  struct error *err);

void host_describe(struct bench *bench);
/* Rests for a moment, and notes how busy the host is meanwhile. */
void host_sample_noise(struct bench *bench);
const char *program_version(struct arena *arena, const char *program);

/* Adds each bare runtime and peer that works here, and lists the rest as skipped. */
void runners_add_bare(struct bench *bench);
void runners_add_peers(struct bench *bench);
/* Writes the plan's files to a new workspace, and gives the command that runs it with no sandbox or under a peer. */
int outside_prepare(struct bench *bench, struct arena *arena, const struct runner *runner, const struct plan *plan,
                    struct command *command, struct error *err);
int outside_run(struct bench *bench, const struct runner *runner, const struct plan *plan, struct timing *timing,
                struct error *err);

int measure_cold(struct bench *bench, struct error *err);
int measure_warm(struct bench *bench, struct error *err);
struct names workload_names(struct arena *arena);
/* `chosen` may hold other names too. */
int measure_workloads(struct bench *bench, const struct names *chosen, struct error *err);

struct own_workload {
    const char *name;
    struct request request;
    struct plan plan;
    bool unsandboxed;
};

/* Reads and plans a user's request. Free the workload whether or not this fails. */
int own_workload_load(struct bench *bench, const char *path, struct own_workload *workload, struct error *err);
int measure_own_workload(struct bench *bench, struct own_workload *workload, struct error *err);
void own_workload_free(struct own_workload *workload);
