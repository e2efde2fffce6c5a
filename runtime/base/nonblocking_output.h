/* Passing a job's output on to a caller that may read slowly or not at all, without ever blocking on it. */
#pragma once

#include <stdbool.h>

#include "runtime/base/buffer.h"

/* Writes what `fd` will take now, and drops it from `pending`. Fails if `fd` cannot be written. */
int nonblocking_output_push(int fd, struct buffer *pending);
/* Writes all of it, unless `cancel_fd` becomes readable first. It does nothing if `fd` is -1. */
void nonblocking_output_flush(int fd, struct buffer *pending, int cancel_fd);
bool nonblocking_output_is_closed(int fd);
