#include "server/batch/result_queue.h"

#include <stdlib.h>

enum { BYTES_MAX = 8 << 20, EVENTS_WITH_FILES_MAX = 8 };

bool event_has_files(const struct event *event)
{
    return event->file_count || event->payload.has_file;
}

bool result_queue_has_room(const struct result_queue *queue, uint64_t index)
{
    return index == queue->next || (index - queue->next < RESULTS_AHEAD_MAX && queue->bytes < BYTES_MAX &&
                                    queue->events_with_files < EVENTS_WITH_FILES_MAX);
}

void result_queue_add(struct result_queue *queue, uint64_t index, struct event *event)
{
    struct event *kept = queue->events[index % RESULTS_AHEAD_MAX] = xcalloc(1, sizeof(*kept));
    *kept = *event;
    *event = (struct event){0};
    kept->header.number = index;
    queue->bytes += kept->payload.tail.capacity;
    queue->events_with_files += event_has_files(kept);
}

struct event *result_queue_first(struct result_queue *queue)
{
    return queue->events[queue->next % RESULTS_AHEAD_MAX];
}

void result_queue_drop_first(struct result_queue *queue)
{
    struct event **first = &queue->events[queue->next++ % RESULTS_AHEAD_MAX];
    if (!*first)
        return;
    queue->bytes -= (*first)->payload.tail.capacity;
    queue->events_with_files -= event_has_files(*first);
    event_free(*first);
    free(*first);
    *first = NULL;
}

void result_queue_free(struct result_queue *queue)
{
    for (size_t i = 0; i < RESULTS_AHEAD_MAX; i++)
        result_queue_drop_first(queue);
}
