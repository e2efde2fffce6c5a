/*
 * Serves a route: the job's plain HTTP is forwarded over verified TLS with the secret added, and the secret is masked
 * in the reply.
 */
#pragma once

#include "cmd/broker/broker.h"

/* Returns false if the client's connection has to be reset. */
bool route_serve(struct client *client, const struct broker_route *route);
