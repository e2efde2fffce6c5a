/* Taking a job's files out of its sandbox, as an operation of the supervisor. */
#pragma once

#include "runtime/sandbox/collector.h"
#include "runtime/sandbox/supervisor.h"

struct download {
    struct operation operation;
    struct supervisor *supervisor;
    struct collector collector;
    uint32_t channel;
    int64_t deadline;
    bool is_complete; /* otherwise, once it has finished, it was cancelled or the sandbox has failed */
};

void download_start(struct download *download, struct supervisor *supervisor, const struct collection *request);
/* Finishes it at once, and removes a half-written file. */
void download_cancel(struct download *download);
