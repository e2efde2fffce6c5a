/*
 * A runner is a child process with one of a batch's sandboxes. Its parent keeps the privilege to start others, and so
 * reads nothing that a sandbox sends. It is sent a job's index, and answers with an EVENT_BATCH_RESULT whose number is
 * a struct runner_report, or with EVENT_DONE if the job needs a new sandbox. The end of its socket cancels its job.
 */
#pragma once

#include <sys/types.h>

#include "engine/engine.h"
#include "server/batch/batch_request.h"

struct runner_config {
    struct engine *engine;
    const struct policy *policy;
    const struct image_catalog *catalog;
    const struct batch_request *request;
    const char *id;  /* of the batch */
    int setup_files; /* where the setup's runner leaves its files for the others; -1 without a setup */
    bool is_approved;
    struct error template_failure; /* set once a template has cost a runner its sandbox */
};

struct runner_report {
    uint8_t status; /* enum status */
    bool has_succeeded, ran, warm;
    bool has_failed_to_start; /* for a reason that is likely to meet other jobs too */
    uint8_t unused[3];
};
_Static_assert(sizeof(struct runner_report) == sizeof(uint64_t), "it is an event's number");

/* Returns the socket to the new runner. */
int runner_start(const struct runner_config *config, pid_t *pid, struct error *err);
/* A job's id is the start of its batch's, and then its index. The setup has the batch's own. */
void batch_job_id(char id[RANDOM_ID_LENGTH + 1], const char *batch, int64_t index);
