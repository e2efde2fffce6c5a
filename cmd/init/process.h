/* A process channel: it receives a job and its files, runs it, carries its streams, and ends all of its processes. */
#pragma once

#include "cmd/init/init.h"

struct operation *process_open(uint32_t channel);
