/* Parses the arguments of `update` into the form of config.json's linux.resources. */
#pragma once

#include "cmd/oci/containers/command_line.h"
#include "runtime/base/node.h"

/* As in runc, --resources names a file or "-" for stdin, and the other flags count only without it. */
int limit_update_read(const struct command_line *cmdline, const struct node **resources, struct error *err);
