/* The backend whose sandboxes are Pods. It has a row for each kernel, and a class finds its own through this one. */
#pragma once

#include "runtime/policy/backend.h"

extern const struct backend kubernetes_backend;
