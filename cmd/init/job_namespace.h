/*
 * The user namespace that a sandbox's jobs share under `user: image` and `user: root`; see SANDBOX_ACCOUNT_FLAG. A
 * child of the init makes it.
 */
#pragma once

#include <sys/types.h>

#include "runtime/wire/frame.h"

/* For Linux: makes the namespace unless that has been done. No other process may be running then. Sets errno. */
int job_namespace_prepare(const struct wire_start *start);
/* Moves the calling child into the namespace that was prepared, if one was. Sets errno. */
int job_namespace_join(void);

/*
 * For gVisor, whose older releases let no process join a namespace: makes a new one whose first process stays, and
 * calls `serve` with a socket to the init. Returns its pid, and the init's end in `socket`. Sets errno.
 */
pid_t job_namespace_start(void (*serve)(int socket), int *socket);
