/* The backends that are containerd shims. */
#pragma once

#include "backends/local/runtime.h"

extern const struct local_runtime kata_runtime, shim_runtime;
