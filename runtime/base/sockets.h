/* Unix sockets, and passing descriptors over them. These set errno; every descriptor that they make is close-on-exec.
 */
#pragma once

#include <stddef.h>
#include <sys/types.h>

enum { PASSED_FDS_MAX = 8 };

/* `type` is as for socket(). A path that starts with "@" is abstract. */
int unix_bind(const char *path, int type);
int unix_connect(const char *path, int type);

/* Bounds each blocking send and receive on a socket of any family. 0 lifts the bound. */
int socket_set_timeouts(int socket, int seconds);

/* Sends one message with up to PASSED_FDS_MAX descriptors. It never blocks, and never raises SIGPIPE. */
ssize_t send_with_fds(int socket, const void *bytes, size_t length, const int *fds, size_t fd_count);
/*
 * Sets every entry of `fds`, to -1 if no descriptor came for it, and closes any beyond `fd_count`. A truncated message
 * is EMSGSIZE.
 */
ssize_t receive_with_fds(int socket, void *bytes, size_t size, int *fds, size_t fd_count);
