/* The state directory, under which lies every file that runtier keeps. */
#pragma once

#include "runtime/base/error.h"

#define DEFAULT_STATE_PATH "/var/lib/runtier"

/* All access goes through `fd`, so nothing breaks if the directory is moved or removed meanwhile. */
struct state {
    const char *path; /* borrowed */
    int fd;
};

/* Returns DEFAULT_STATE_PATH for root, and otherwise a directory beneath the user's XDG_STATE_HOME. */
const char *default_state_path(void);

enum state_mode { STATE_EXISTING, STATE_CREATE };

/* With STATE_EXISTING, a missing directory is not a failure, and leaves `fd` at -1. */
int state_open(struct state *state, const char *path, enum state_mode mode, struct error *err);
/* Opens a directory beneath the state directory, making it if need be. The caller closes it. */
int state_directory(const struct state *state, const char *name, struct error *err);
void state_close(struct state *state);
