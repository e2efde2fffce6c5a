/*
 * The gateway: a sandbox's veth, and the network namespace at its other end. That namespace has no other link and
 * treats every address as its own, so whatever the job connects to is one of the broker's sockets, or nothing. The
 * namespace lasts only as long as those sockets.
 */
#pragma once

#include "runtime/egress/broker_config.h"

/* Listens on each port of `network`. Close the gateway whether or not this fails. */
int gateway_open(struct gateway *gateway, const struct destinations *network, struct error *err);
/* Returns whether a new network namespace has this file under /proc/sys/net, or -1 if no namespace can be made. */
int new_namespace_has_file(const char *path);
