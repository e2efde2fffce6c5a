/* The seccomp filter for a helper that keeps the host's network and resolver. */
#pragma once

#include "runtime/base/error.h"

/*
 * Afterwards the caller and its children get EPERM for starting a program, tracing, mounts, namespaces, listening,
 * unusual sockets, and the kernel's riskiest interfaces. This is a deny list, because the resolver loads whichever
 * modules the host has, and those may need any ordinary call.
 */
int confine_networked(struct error *err);
