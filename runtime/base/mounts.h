/*
 * Detached mounts, which are held by a descriptor and so can be passed from one mount namespace to another. These
 * functions set errno.
 */
#pragma once

/* Makes an empty tmpfs that is not attached anywhere. */
int mount_detached_tmpfs(void);
/* Makes a detached copy of the mount at `fd`, with all that is mounted inside it. */
int mount_copy(int fd);
/* An empty `path` means `dir` itself. */
int mount_attach(int detached, int dir, const char *path);
