/*
 * The event loop of the init and of the supervisor: a table of operations that wait together in one poll. It uses poll
 * rather than epoll because a caller's stdin and stdout may be regular files.
 */
#pragma once

#include <poll.h>
#include <stddef.h>

#include "runtime/base/clock.h"
#include "runtime/wire/frame.h"

enum { WATCHED_MAX = 8 };

/* Embed it in the operation's own state, which the callbacks reach with OWNER_OF. Neither callback may block. */
struct operation {
    /*
     * Runs on every turn. `ready` has the poll events of the descriptors that the last call asked for, by their places.
     * It does what it can, and then says anew what it waits for, with operation_watch and operation_wake_at.
     */
    void (*advance)(struct operation *operation, const short ready[WATCHED_MAX]);
    /* Gets the frames of the channels that it owns. Returns false if a payload breaks the protocol. */
    bool (*take_frame)(struct operation *operation, const struct frame *frame);

    struct loop *loop; /* NULL unless it is running */
    struct pollfd watched[WATCHED_MAX];
    int64_t wake_at;
};

/* A zeroed one is empty. */
struct loop {
    struct operation **operations;
    size_t count, turns;
    bool has_changed; /* an operation has started or finished, which another may be waiting for */
    struct pollfd *polled;
};

void operation_start(struct operation *operation, struct loop *loop);
/* Takes it out of its loop, if it is in one. It may be freed at once, even from one of its callbacks. */
void operation_finish(struct operation *operation);
bool operation_is_running(const struct operation *operation);
/* A descriptor of -1 is ignored. */
void operation_watch(struct operation *operation, size_t place, int fd, short events);
/* The earliest of these counts. */
void operation_wake_at(struct operation *operation, int64_t moment);

/* Advances every operation, and again while that starts or finishes some. */
void loop_advance(struct loop *loop);
/* For an operation that has changed something which another may be waiting for. */
void loop_repeat(struct loop *loop);
/* Waits for the operations, for the caller's own descriptors, or until the deadline. */
void loop_wait(struct loop *loop, struct pollfd *own, size_t own_count, int64_t deadline);
void loop_free(struct loop *loop);
