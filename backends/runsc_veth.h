/* Whether a release of runsc can take a veth on this kernel. */
#pragma once

#include <stdbool.h>

#include "runtime/base/state.h"

/* The answer is kept in the state directory, unless `state` is NULL. */
bool runsc_takes_veth(const char *program, const struct state *state);
