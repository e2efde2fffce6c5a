/* The descriptors that the monitor waits for. It handles one event at a time, so a handler may free any watch. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/clock.h"
#include "runtime/base/error.h"

struct watch {
    int fd;
    void (*handle)(struct watch *watch);
    bool is_added;
};

int watches_open(struct error *err);
/* Handles one event, or returns at the deadline, which may be NEVER. */
void watches_wait(int64_t deadline);

/* With no `events` it still hears of a hang-up. Sets errno. */
int watch_add(struct watch *watch, uint32_t events);
/* Both do nothing that has been done already. */
void watch_remove(struct watch *watch);
void watch_close(struct watch *watch);
