/* Passing a job's output on to a caller that may read slowly or not at all, without ever blocking on it. */
#pragma once

#include "runtime/result/result.h"

/* Writes what `fd` will take now, and drops it from `pending`. Fails if `fd` cannot be written. */
int nonblocking_output_push(int fd, struct buffer *pending);
/* Writes the rest of both streams, until `cancel_fd` is readable. Streams whose descriptor is -1 are left alone. */
void nonblocking_output_flush(const int fds[2], struct result *result, int cancel_fd);
bool nonblocking_output_is_closed(int fd);
