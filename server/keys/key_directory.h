/*
 * Where a server keeps its keys. Servers with the same state directory share keys/, which outlasts them. A private
 * server is never restarted, so it uses results/ID instead, which it locks while it runs and removes when it stops.
 */
#pragma once

#include "runtime/base/state.h"
#include "server/keys/key_record.h"

struct key_directory {
    int fd;
    int parent; /* -1 unless it is private */
    char name[RANDOM_ID_LENGTH + 1];
};

/* It first clears the directories of private servers that were killed. Close it whether or not this fails. */
int key_directory_open(struct key_directory *directory, const struct state *state, bool is_private, struct error *err);
void key_directory_close(struct key_directory *directory);

/* A record that is locked may be in any state. */
typedef void key_visitor(void *context, const struct key_record *record, bool is_locked);
/* Removes the keys that have expired, adding their number to `*removed`, and visits the others. `visit` may be NULL. */
int key_directory_sweep(int dir, key_visitor *visit, void *context, size_t *removed, struct error *err);

/* Adds the number of keys and private directories that it cleared to `*removed`. */
int keys_collect_garbage(const struct state *state, size_t *removed, struct error *err);
