/* Rewrites an engine's bundle so that each process of the container starts through runtier-enter. */
#pragma once

#include <stdint.h>

#include "runtime/base/node.h"

/*
 * Moves the bundle's seccomp profile, umask and rlimits into `*settings`, which is runtier-enter's argument, and makes
 * runtier-enter the container's command. `processes` limits the number of processes of each user; 0 means no limit.
 */
int entry_install(struct arena *arena, const struct node **tree, uint64_t processes, const char **settings,
                  struct error *err);
/* Gives the container's processes a framed stdin, as runtime/wire/entry.h describes. Call entry_install first. */
void entry_frame_input(struct arena *arena, const struct node **tree, const char **settings);
/* Returns `process` with runtier-enter in front of its command, for an `exec` in the same container. */
const struct node *entry_wrap_process(struct arena *arena, const struct node *process, const char *settings);
