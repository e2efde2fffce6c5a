/*
 * Runs a batch, for `runtier batch` or for a server's worker: checks all of its jobs, hands them to runners (runner.h),
 * and passes their results on in order. A slot is the right to have one sandbox. A server grants and recalls those.
 */
#pragma once

#include "server/batch/result_queue.h"
#include "server/batch/runner.h"

enum delivery { DELIVERED, DELIVER_LATER, CALLER_GONE };

struct batch_hooks {
    /* Takes an EVENT_BATCH_RESULT, or the final EVENT_END. */
    enum delivery (*deliver)(void *context, struct event *event);
    /* Called when `control` is readable. */
    void (*take_control)(void *context);
    /* Without these two, slots are free. The answer is a later batch_add_slot or batch_refuse_slot. */
    void (*ask_for_slot)(void *context);
    void (*release_slot)(void *context, const char *id);
    /* May be NULL. */
    void (*count_job)(void *context, const struct runner_report *report, int64_t duration);
};

struct batch_slot {
    bool is_held, is_recalled, has_had_job;
    char id[RANDOM_ID_LENGTH + 1];
    pid_t runner;
    int socket;      /* -1 without a runner */
    bool is_leaving; /* its runner takes no further job */
    bool has_job, is_job_sent;
    int64_t job, began;
};

/* Set the members up to `request`, and of `config` the engine, policy and id, and `setup_files` to -1. It must not be
 * moved. */
struct batch {
    const struct batch_hooks *hooks;
    void *context;
    int control; /* may be -1 */
    int caller;  /* shows an error once the caller has gone */
    struct runner_config config;
    struct batch_request request;

    struct arena arena;
    struct batch_job base;
    struct batch_slot slots[BATCH_CONCURRENCY_MAX];
    size_t concurrency, slots_held;
    bool is_asking;
    int64_t may_ask_at;
    int64_t next_job, next_announced; /* either may be BATCH_SETUP */
    bool is_set_up;
    unsigned failures_in_a_row;
    struct result_queue results;
    struct event last_line; /* that has no index; its kind is 0 if there is none */
    bool has_stopped, caller_is_gone, has_ended;
    int64_t stopped_at;
    struct error failure;
};

/*
 * Opens the request and checks every job, and runs nothing. Free the batch whether or not this fails.
 */
int batch_open(struct batch *batch, const struct node *top, const struct job_list *jobs, struct error *err);
/* Asks for approval if the role needs that, and audits the batch's start. */
int batch_begin(struct batch *batch, int cancel_fd, bool may_use_terminal, struct error *err);
void batch_audit_refusal(const struct batch *batch, const struct error *err);
/* Returns once all has been delivered, or the caller has gone, and every sandbox has ended. */
void batch_run(struct batch *batch);
void batch_free(struct batch *batch);
/* Makes an EVENT_BATCH_RESULT that has no index. */
void batch_make_failure_line(struct event *event, const char *id, const struct error *err);

/* These are for the hooks. The first cancels the running jobs, and makes that error the last line. */
void batch_stop(struct batch *batch, const struct error *why);
void batch_add_slot(struct batch *batch, const char *id);
void batch_refuse_slot(struct batch *batch, const struct error *why);
/* The slot is released once its job has ended. With NULL, every slot. */
void batch_recall_slot(struct batch *batch, const char *id);
