/* Confines a helper process that needs only the descriptors that it already has. */
#pragma once

#include <stdint.h>

#include "runtime/base/error.h"

/*
 * Loads a filter that allows the calls in both NULL-terminated lists, and mmap without PROT_EXEC. Executable mappings
 * are denied because the C library loads modules on demand, and could find untrusted ones in the confined root. Sets
 * errno.
 */
int allow_only(const char *const *calls, const char *const *more_calls);
/*
 * Leaves the caller as user and group `id`, with no capability, an empty root, no network of its own, and a filter that
 * allows memory, clocks, waiting, and reading and writing open descriptors. `more_calls` is NULL-terminated.
 */
int confine_self(uint32_t id, const char *const *more_calls, struct error *err);
/* The same filter, for a process that can have no other user and no namespace. It can then signal no process either. */
int confine_without_root(const char *const *more_calls, struct error *err);
/*
 * Loads the same filter, for a helper that any user may start, even in a container. It makes no namespaces. If the
 * caller is root, it becomes the user nobody.
 */
int confine_in_place(struct error *err);
