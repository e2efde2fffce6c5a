/* Relays both ways between a client and its server. Bytes that need no inspection are spliced rather than copied. */
#pragma once

#include "cmd/broker/broker.h"

/* With `inspected`, the client may ask only for the target's name. Returns false if either side has to be reset. */
bool pump(struct client *client, int server, const struct destination *target, bool inspected);
