/*
 * Sends a job's output to the front as it arrives. It never waits: the result keeps all the output anyway, so a slow
 * client only falls behind, and the front takes what was not sent from the result.
 */
#pragma once

#include "runtime/sandbox/job_io.h"

enum { OUTPUT_EVENT_MAX = 32 * 1024 };

/* Whether the socket can take an event of that size, and still have room for a result. */
bool has_room_for_output(int socket);

struct output_events {
    int socket;
    const struct result *result;
    uint64_t sent[2]; /* of the result's streams */
    bool has_started, is_lost;
};

/* Sends EVENT_STARTED, which the watcher otherwise does when the job starts. */
void output_events_start(struct output_events *events);
struct output_watcher output_events_watcher(struct output_events *events);
