#include "runtime/wire/loop.h"

#include <stdlib.h>
#include <sys/param.h>

static void forget_waits(struct operation *operation)
{
    for (size_t place = 0; place < WATCHED_MAX; place++)
        operation->watched[place] = (struct pollfd){.fd = -1};
    operation->wake_at = NEVER;
}

void operation_start(struct operation *operation, struct loop *loop)
{
    forget_waits(operation);
    operation->loop = loop;
    loop->operations = xrealloc(loop->operations, (loop->count + 1) * sizeof(struct operation *));
    loop->operations[loop->count++] = operation;
    loop->has_changed = true;
}

void operation_finish(struct operation *operation)
{
    struct loop *loop = operation->loop;
    for (size_t i = 0; loop && i < loop->count; i++) {
        if (loop->operations[i] == operation) {
            loop->operations[i] = NULL;
            loop->has_changed = true;
        }
    }
    operation->loop = NULL;
}

bool operation_is_running(const struct operation *operation)
{
    return operation->loop != NULL;
}

void operation_watch(struct operation *operation, size_t place, int fd, short events)
{
    operation->watched[place] = (struct pollfd){fd, events};
}

void operation_wake_at(struct operation *operation, int64_t moment)
{
    operation->wake_at = MIN(operation->wake_at, moment);
}

static void advance(struct operation *operation)
{
    short ready[WATCHED_MAX];
    for (size_t place = 0; place < WATCHED_MAX; place++)
        ready[place] = operation->watched[place].revents;
    forget_waits(operation);
    if (operation->advance)
        operation->advance(operation, ready);
}

static void drop_finished(struct loop *loop)
{
    size_t kept = 0;
    for (size_t i = 0; i < loop->count; i++)
        if (loop->operations[i])
            loop->operations[kept++] = loop->operations[i];
    loop->count = kept;
}

void loop_advance(struct loop *loop)
{
    /* A different operation goes first each time, so that none can take all of a link's room. */
    size_t first = loop->turns++;
    do {
        loop->has_changed = false;
        for (size_t i = 0, count = loop->count; i < count; i++)
            if (loop->operations[(first + i) % count])
                advance(loop->operations[(first + i) % count]);
        drop_finished(loop);
    } while (loop->has_changed);
}

void loop_repeat(struct loop *loop)
{
    loop->has_changed = true;
}

void loop_wait(struct loop *loop, struct pollfd *own, size_t own_count, int64_t deadline)
{
    drop_finished(loop);
    struct pollfd *polled = loop->polled =
        xrealloc(loop->polled, (own_count + loop->count * WATCHED_MAX + 1) * sizeof(*polled));
    size_t count = 0;
    for (; count < own_count; count++)
        polled[count] = (struct pollfd){own[count].fd, own[count].events};
    for (size_t i = 0; i < loop->count; i++) {
        deadline = MIN(deadline, loop->operations[i]->wake_at);
        for (size_t place = 0; place < WATCHED_MAX; place++)
            if (loop->operations[i]->watched[place].fd >= 0)
                polled[count++] = loop->operations[i]->watched[place];
    }
    if (loop->has_changed)
        deadline = 0;
    poll(polled, count, deadline == NEVER ? -1 : clock_ms_until(deadline));
    for (count = 0; count < own_count; count++)
        own[count].revents = polled[count].revents;
    for (size_t i = 0; i < loop->count; i++)
        for (size_t place = 0; place < WATCHED_MAX; place++)
            if (loop->operations[i]->watched[place].fd >= 0)
                loop->operations[i]->watched[place].revents = polled[count++].revents;
}

void loop_free(struct loop *loop)
{
    for (size_t i = 0; i < loop->count; i++)
        if (loop->operations[i])
            loop->operations[i]->loop = NULL;
    free(loop->operations);
    free(loop->polled);
    *loop = (struct loop){0};
}
