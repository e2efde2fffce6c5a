/* The backends that have runc's command line. */
#pragma once

#include "runtime/sandbox/backend.h"

extern const struct backend runc_backend, crun_backend, runsc_backend;
