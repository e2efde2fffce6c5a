/* The programs that runtier-oci starts, and the processes that copy a stream for it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

struct child {
    const char *path;
    const char *const *argv, *const *env; /* a NULL `env` is this process's */
    const int *stdio;                     /* three descriptors; NULL for `input` and a captured output */
    const struct buffer *input;
    int64_t timeout; /* 0 for none */
};

/* Needs `stdio`. With a terminal as its stdin, the child gets that as its controlling one. */
pid_t child_spawn(const struct child *child, struct error *err);
/* Gives its exit code, and the first MiB of its output. It is killed at the timeout, which is a failure. */
int child_run(const struct child *child, struct buffer *output, struct error *err);
/* Whether the child has ended by the deadline. It is not reaped. */
bool child_ends_by(pid_t pid, int64_t deadline);
/* As a shell would report it. */
int exit_code_of(int wait_status);

/* Call before starting a child that child_attend is to wait for. */
void block_all_signals(void);
/* Waits for a child, passes signals on to it, and gives its exit code. `on_resize` may be NULL. */
int child_attend(pid_t pid, void (*on_resize)(void *), void *context);

/* A process that copies until the end of its input. If `tied`, it also ends when this one does. */
pid_t copier_start(int from, int to, bool tied);
/* A tied one that writes the pieces of a framed stdin: see runtime/wire/entry.h. */
pid_t framing_copier_start(int from, int to);
/* Points stdin, stdout and stderr at /dev/null, so that whoever has their other ends need not wait for this process. */
void release_stdio(void);
