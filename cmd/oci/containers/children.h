/* Starts and waits for runtier-oci's children: other programs, and processes that copy a stream. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

struct child {
    const char *path;
    const char *const *argv, *const *env; /* a NULL `env` inherits this process's environment */
    const int *stdio;                     /* three descriptors, or NULL to feed `input` and capture the output */
    const struct buffer *input;
    int64_t timeout; /* 0 for none */
};

/* `child->stdio` must be set. If its stdin is a terminal, that becomes the child's controlling terminal. */
pid_t child_spawn(const struct child *child, struct error *err);
/*
 * Returns the child's exit code, and captures the first MiB of its output. At the timeout it kills the child and fails.
 */
int child_run(const struct child *child, struct buffer *output, struct error *err);
/* Returns whether the child has ended by the deadline, without reaping it. */
bool child_ends_by(pid_t pid, int64_t deadline);
/* Converts a wait status to the exit code that a shell would report. */
int exit_code_of(int wait_status);

/* Call before starting a child that child_wait_forwarding_signals is to wait for. */
void block_all_signals(void);
/* Waits for a child, forwards signals to it, and returns its exit code. `on_resize` may be NULL. */
int child_wait_forwarding_signals(pid_t pid, void (*on_resize)(void *), void *context);

/* Starts a process that copies until the end of its input. If `dies_with_parent`, the copier also dies with this
 * process. */
pid_t copier_start(int from, int to, bool dies_with_parent);
/* Starts a copier that dies with this process and writes a framed stdin: see runtime/wire/entry.h. */
pid_t framing_copier_start(int from, int to);
/* Points stdin, stdout and stderr at /dev/null, so that whoever has their other ends need not wait for this process. */
void release_stdio(void);
