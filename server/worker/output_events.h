/*
 * Sends a job's output to the front as it arrives. It never waits: the result keeps all the output anyway, so a slow
 * client only falls behind, and the front takes what was not sent from the result.
 */
#pragma once

#include "runtime/sandbox/job_io.h"

struct output_events {
    int socket;
    const struct result *result;
    uint64_t sent[2]; /* of the result's streams */
    bool has_started, is_lost;
};

struct output_watcher output_events_watcher(struct output_events *events);
