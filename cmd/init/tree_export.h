/* Sends a directory as a tar, for another sandbox's init to unpack. The host only stores the bytes. */
#pragma once

#include "cmd/init/init.h"

struct operation *tree_export_open(uint32_t channel, const char *path);
