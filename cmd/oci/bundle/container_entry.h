/* Puts runtier-enter in front of the processes of an engine's container. */
#pragma once

#include <stdint.h>

#include "runtime/base/node.h"

/*
 * Moves the bundle's seccomp profile, umask and rlimits into `*settings`, runtier-enter's argument, and starts the
 * container through it. Its processes are limited to `processes` for each user, unless that is 0.
 */
int entry_install(struct arena *arena, const struct node **tree, uint64_t processes, const char **settings,
                  struct error *err);
/* After entry_install: the container's processes will get a framed stdin, as runtime/wire/entry.h describes. */
void entry_frame_input(struct arena *arena, const struct node **tree, const char **settings);
/* For a further process of the same container. */
const struct node *entry_before(struct arena *arena, const struct node *process, const char *settings);
