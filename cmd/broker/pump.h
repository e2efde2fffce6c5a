/* Copying both ways between a client and its server. Bytes that need no look are spliced, and never copied. */
#pragma once

#include "cmd/broker/broker.h"

/* With `inspected`, the client has to keep to the target's name. Returns false if either side has to be reset. */
bool pump(struct client *client, int server, const struct destination *target, bool inspected);
