/* The operations on a session's files that are not uploads: reading, listing, watching and changing them. */
#pragma once

#include "cmd/init/init.h"

struct operation *file_request_open(uint32_t channel);
