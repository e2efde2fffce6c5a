/*
 * The sandbox's end of the tunnel to the broker (runtime/wire/tunnel.h). It answers on loopback for DNS, the routes and
 * the proxy and, where there is no veth, for the allowed names. It decides nothing.
 */
#pragma once

#include "cmd/init/channel.h"

/* Returns whether the frame was one of the network's. */
bool network_take(struct channel *channel, const struct frame *frame);
/* At the start of a job. Frames are sent only from here to network_settle. */
void network_resume(struct channel *channel);
/* Readable when network_serve has work; -1 without a network. */
int network_events(void);
void network_serve(struct channel *channel);
/* After a job, passes on what it wrote just before it ended. */
void network_settle(struct channel *channel);
