/* Connections that the host makes to the ports on which the sandbox's own programs listen. */
#pragma once

#include "cmd/init/init.h"

/* Takes the frame that opens such a channel. */
void port_open(const struct frame *opening);
