/* The backends that are containerd shims. */
#pragma once

#include "runtime/sandbox/backend.h"

extern const struct backend kata_backend, shim_backend;
