/* Giving up root, for a helper that needs only the descriptors that it already has. */
#pragma once

#include <stdint.h>

#include "runtime/base/error.h"

/*
 * Leaves the caller as user and group `id`, with no capability, an empty root, no network of its own, and a filter that
 * allows memory, clocks, waiting, and reading and writing open descriptors. `more_calls` is NULL-terminated.
 */
int confine_self(uint32_t id, const char *const *more_calls, struct error *err);
/*
 * The same filter, for a helper that any user may start, also in a container. It makes no namespaces, and root becomes
 * the user nobody.
 */
int confine_in_place(struct error *err);
