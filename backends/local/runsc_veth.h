/* Finds out whether a release of runsc can use a veth on this kernel. */
#pragma once

#include <stdbool.h>

#include "runtime/base/state.h"

#define RUNSC_VETH_ADVICE \
    "install release 20240807 or later from gVisor's own apt repository or downloads, since Debian has none: " \
    "https://gvisor.dev/docs/user_guide/install/"

/* The answer is cached in the state directory, unless `state` is NULL. */
bool runsc_takes_veth(const char *program, const struct state *state);
