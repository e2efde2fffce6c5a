/* The programs that an import runs: the unpacker, tar and skopeo. A signal ends them, and the import clears up. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

struct child {
    const char *name;
    pid_t pid;
    int complaints; /* a file in memory that is its stderr */
};

#define CHILD_NONE ((struct child){.complaints = -1})

void watch_for_interruption(void);
/* Waits until `fd` can be read, or fails because a signal came. */
int await_readable(int fd, struct error *err);
int check_interruption(struct error *err);

/*
 * The child gets `output` as its stdout unless that is -1, and `passed` from descriptor 3 up. Only a `trusted` one gets
 * the caller's environment.
 */
int child_start(struct child *child, const char *const *argv, int output, const int *passed, size_t passed_count,
                bool trusted, struct error *err);
/* Fails with the end of what it complained of, unless it exits 0. */
int child_finish(struct child *child, struct error *err);
/* Kills it if it still runs. */
void child_end(struct child *child);
