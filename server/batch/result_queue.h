/* The results that wait for those of earlier jobs, or for their caller. It is bounded, so a batch's memory is too. */
#pragma once

#include "server/protocol/events.h"

enum { RESULTS_AHEAD_MAX = 8192 };

/* A zeroed one is empty. */
struct result_queue {
    struct event *events[RESULTS_AHEAD_MAX];
    uint64_t next; /* the index of the result that is due */
    uint64_t bytes, events_with_files;
};

/* Whether that job may start. The one whose result is due always may. */
bool result_queue_has_room(const struct result_queue *queue, uint64_t index);
/* Takes the event's contents, and leaves it empty. */
void result_queue_add(struct result_queue *queue, uint64_t index, struct event *event);
/* Returns the result that is due, or NULL if that has not come. */
struct event *result_queue_first(struct result_queue *queue);
void result_queue_drop_first(struct result_queue *queue);
void result_queue_free(struct result_queue *queue);

bool event_has_files(const struct event *event);
