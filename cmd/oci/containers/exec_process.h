/* The OCI process that a call of `exec` describes. */
#pragma once

#include "cmd/oci/containers/container.h"

/* The file of --process, or else the container's own process as the flags and operands change it. */
int exec_process_read(const struct container *container, const struct call *call, const struct node **process,
                      struct error *err);
