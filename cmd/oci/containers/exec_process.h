/* Builds the OCI process object that an `exec` command line describes. */
#pragma once

#include "cmd/oci/containers/container.h"

/* Reads the file given by --process, or else applies the flags and operands to the container's own process. */
int exec_process_read(const struct container *container, const struct command_line *cmdline,
                      const struct node **process, struct error *err);
