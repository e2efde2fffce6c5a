/* Where a server keeps the results of requests that have a key: results/ID in the state directory, locked while it
 * lives. */
#pragma once

#include "runtime/base/digest.h"
#include "runtime/base/state.h"

struct results_directory {
    int parent, fd;
    char name[RANDOM_ID_LENGTH + 1];
};

/* It first clears those of servers that were killed. */
int results_directory_make(struct results_directory *directory, const struct state *state, struct error *err);
void results_directory_remove(struct results_directory *directory);
/* Adds the number that it cleared to `*removed`. */
int results_collect_garbage(const struct state *state, size_t *removed, struct error *err);

/* Leaves the file empty unless all of it fits. */
void results_write(int file, const struct buffer *text);
