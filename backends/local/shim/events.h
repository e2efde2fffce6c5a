/* Imitates containerd's events service, which is the only place where a shim reports an OOM kill. */
#pragma once

#include <poll.h>

#include "backends/local/shim/ttrpc.h"

/* A shim keeps one connection, and makes a new one if that fails. */
struct shim_events {
    int listener, connection;
    struct buffer in;
    uint64_t oom_kills;
};

#define SHIM_EVENTS_CLOSED ((struct shim_events){.listener = -1, .connection = -1})

int shim_events_listen(struct shim_events *events, const char *path, struct error *err);
/* Takes whatever has arrived, without waiting. A connection that misbehaves is dropped. */
void shim_events_serve(struct shim_events *events);
void shim_events_close(struct shim_events *events);
