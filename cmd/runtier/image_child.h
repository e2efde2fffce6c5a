/*
 * Runs the programs that an import needs: the unpacker, tar and skopeo. After a signal, they are killed and the import
 * cleans up.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

struct child {
    const char *name;
    pid_t pid;
    int stderr_fd; /* a memfd that is the child's stderr */
};

#define CHILD_NONE ((struct child){.stderr_fd = -1})

void watch_for_interruption(void);
/* Waits until `fd` can be read, or fails because a signal came. */
int await_readable(int fd, struct error *err);

/*
 * The child gets `output` as its stdout unless that is -1, and `passed` as its descriptors from 3 up. Only a `trusted`
 * child gets this process's environment.
 */
int child_start(struct child *child, const char *const *argv, int output, const int *passed, size_t passed_count,
                bool trusted, struct error *err);
/* Waits for the child. Unless it exits 0, this fails with the end of its stderr. */
int child_finish(struct child *child, struct error *err);
/* Kills the child if it is still running, and releases its resources. */
void child_kill(struct child *child);
