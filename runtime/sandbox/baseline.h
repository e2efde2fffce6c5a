/* The host's side of a batch's baseline: sending its files, and the init's baseline channel. These run the loop. */
#pragma once

#include "runtime/sandbox/supervisor.h"

/* Writes the plan's files. A tree must be the only one. */
int baseline_upload(struct supervisor *supervisor, const struct process_plan *files, int cancel_fd, struct error *err);
/* Returns the init's answer, which is an errno or 0, or -1 if there is none. */
int baseline_ask(struct supervisor *supervisor, enum baseline_action action, const char *paths, int cancel_fd,
                 struct error *err);
/* Appends the directory to the spool, as a tar of at most `max_bytes`. */
int baseline_export(struct supervisor *supervisor, const char *path, uint64_t max_bytes, struct spool *tar,
                    int cancel_fd, struct error *err);
