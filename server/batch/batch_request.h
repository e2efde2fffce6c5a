/* A batch as its caller sent it. Its jobs stay in a spool, and each becomes an ordinary request when it is needed. */
#pragma once

#include "runtime/policy/plan.h"
#include "server/protocol/job_list.h"

enum { BATCH_CONCURRENCY_MAX = 256 };

/* In place of a job's index. */
enum batch_part {
    BATCH_SETUP = -1,
    BATCH_BASE = -2,     /* what the batch fixes, its default limits and its files, with a placeholder for a program */
    BATCH_TEMPLATE = -3, /* an empty Python job */
};

/* Set the `state` of both spools, fill `contents`, and zero the rest. It must not be moved once it is open. */
struct batch_request {
    struct arena arena;
    struct spool contents, index;
    const struct node *top;
    uint64_t job_count;
    uint64_t concurrency; /* 0 if the caller left it out */
    struct names preloads;
    bool has_setup;
};

/* `top` is the batch without its jobs, and must outlive it. */
int batch_request_open(struct batch_request *batch, const struct node *top, const struct job_list *jobs,
                       struct error *err);
void batch_request_free(struct batch_request *batch);

/* A zeroed one is empty. It must not be moved. */
struct batch_job {
    struct request request;
    struct plan plan;
};

/* `index` may be an enum batch_part. An error names the job. Free the job whether or not these fail. */
int batch_job_read(struct batch_job *job, const struct batch_request *batch, int64_t index, struct error *err);
int batch_job_plan(struct batch_job *job, const struct batch_request *batch, int64_t index, const struct policy *policy,
                   const struct image_catalog *catalog, struct error *err);
void batch_job_free(struct batch_job *job);
/* Puts the name of the job, such as "jobs[3]", before the message. Returns -1. */
int batch_fail_within(int64_t index, struct error *err);
