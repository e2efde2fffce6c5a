/*
 * The sandbox's end of its way to the broker. It listens on loopback for DNS, the routes and the proxy and, where there
 * is no veth, for the allowed names. Each connection becomes an egress channel. It decides nothing.
 */
#pragma once

#include "cmd/init/init.h"

/* For the control channel's frames that concern the network, and for those of the egress channels. */
void network_take_frame(const struct frame *frame);
/* Whether something that a process has sent is still on its way to the host. */
bool network_has_unsent(void);
/* Whether a TCP connection to that port of 127.0.0.1 would reach the init itself. */
bool network_listens_on(uint16_t port);
