/* A child that answers every HTTP request alike, on loopback alone, so that jobs have something of ours to reach. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "runtime/base/digest.h"
#include "runtime/base/error.h"

enum { LISTENER_PORTS = 2 };

struct listener {
    pid_t child;
    uint16_t ports[LISTENER_PORTS]; /* on 127.0.0.1 */
    /* Its abstract socket's name, and the body of each answer, so that no other server can be taken for it. */
    char token[RANDOM_ID_LENGTH + 1];
};

/* The body is the token, `repeats` times. Stop it whether or not this fails. */
int listener_start(struct listener *listener, size_t repeats, struct error *err);
void listener_stop(struct listener *listener);
