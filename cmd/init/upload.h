/* An upload channel: files for the workspace that belong to no job. */
#pragma once

#include "cmd/init/init.h"

struct operation *upload_open(uint32_t channel);
