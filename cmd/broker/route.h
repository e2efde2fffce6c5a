/* A route: plain HTTP from the job, sent on over verified TLS with the secret added, and masked on the way back. */
#pragma once

#include "cmd/broker/broker.h"

/* Returns false if the client's connection has to be reset. */
bool route_serve(struct client *client, const struct broker_route *route);
