/* Every backend that a policy can name. */
#pragma once

#include "runtime/sandbox/backend.h"

/* NULL-terminated. */
extern const struct backend *const backend_table[];
