/* The backends that have runc's command line. */
#pragma once

#include "backends/local/runtime.h"

extern const struct local_runtime runc_runtime, crun_runtime, runsc_runtime;
