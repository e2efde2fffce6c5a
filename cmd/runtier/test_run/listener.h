/*
 * A child process that gives the same answer to every HTTP request, on loopback only. The jobs of `verify` and `bench`
 * connect to it, so that they never need a real network.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "runtime/base/digest.h"
#include "runtime/base/error.h"

enum { LISTENER_PORTS = 2 };

struct listener {
    pid_t child;
    uint16_t ports[LISTENER_PORTS]; /* on 127.0.0.1 */
    /*
     * A random token that names its abstract socket and fills each answer, so that no other server can be mistaken for
     * it.
     */
    char token[RANDOM_ID_LENGTH + 1];
};

/* Each answer's body is the token, `repeats` times. Call listener_stop whether or not this fails. */
int listener_start(struct listener *listener, size_t repeats, struct error *err);
void listener_stop(struct listener *listener);
