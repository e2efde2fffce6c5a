/*
 * A download channel: it sends the workspace's files that match some patterns, in the order of their names. It reads as
 * the job's user, and never through a symlink.
 */
#pragma once

#include "cmd/init/init.h"

struct operation *download_open(uint32_t channel);
