/* Running one job in a sandbox, as an operation of its supervisor: load it, run it, and collect its files. */
#pragma once

#include "runtime/sandbox/download.h"
#include "runtime/sandbox/job_loader.h"
#include "runtime/sandbox/job_output.h"
#include "runtime/sandbox/meter.h"

/* All that is borrowed must last until the job's operation has finished. */
struct job_request {
    struct limits limits; /* for the sandbox, while it has this job */
    struct process_plan process;
    const struct buffer *filter;
    struct job_io io;
    struct result *result;
};

enum job_phase { JOB_LOADING, JOB_AWAITING_FILES, JOB_RUNNING, JOB_ENDED, JOB_COLLECTING, JOB_SETTLING };

/* Why the host is ending a job. A later reason outranks an earlier one. */
enum stop_reason { STOP_NONE, STOP_TIMEOUT, STOP_CANCEL, STOP_MEMORY };

struct job {
    struct operation operation;
    struct supervisor *supervisor;
    struct job_request request;
    uint32_t channel;
    enum job_phase phase;
    int64_t deadline, next_tick;

    struct job_loader loader;
    uint64_t ping;
    struct job_output output;
    struct meter meter;
    struct download download;

    enum stop_reason stop;
    bool is_cancelled, has_exited, has_collected, is_past_cpu_time;
    unsigned ticks_without_caller;
    uint64_t number; /* among the sandbox's jobs */
    uint32_t pid;    /* in the sandbox; 0 until it is known */
    struct wire_exit exit;
    struct error refusal; /* why it did not start, in a sandbox that is still sound */
};

/*
 * When the operation has finished, the result has its verdict, output, files and usage, and unless it is in a session
 * no process of the job is left. Streamed output that the caller has not yet taken is still in the result.
 */
void job_start(struct job *job, struct supervisor *supervisor, const struct job_request *request);
/* As the request's `cancel` descriptor does. */
void job_cancel(struct job *job);
/* Both return false, and do nothing, unless the job is running. A signal goes to its main process's group. */
bool job_signal(struct job *job, int number);
bool job_resize(struct job *job, struct terminal_size size);
/* Starts it, and runs the supervisor's loop until it has finished. */
void job_run(struct supervisor *supervisor, const struct job_request *request);
