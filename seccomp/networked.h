/* The seccomp filter for a helper that keeps the host's network and resolver. */
#pragma once

#include "runtime/base/error.h"

/*
 * Afterwards the caller and its children get EPERM for starting a program, tracing, mounts, namespaces, listening,
 * unusual sockets, and the kernel's riskiest interfaces. This is a deny list, because the resolver loads whichever
 * modules the host has, and those may need any ordinary call.
 */
int confine_networked(struct error *err);
/*
 * For such a process that cannot become a user of its own, once it has no-new-privileges. It can then make no unix
 * socket. With Landlock it can write no file, read only the system's, and from Linux 6.12 signal no other process.
 */
int confine_from_own_user(struct error *err);
