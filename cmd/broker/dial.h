/* The one place where the broker connects out, and so where the rules for addresses are applied. */
#pragma once

#include <sys/socket.h>

#include "cmd/broker/broker.h"

struct destination destination_of_socket_address(const struct sockaddr *address);
/*
 * Connects to a name or an address that the caller has found to be allowed, or that the policy itself named, and
 * records the outcome. Returns a blocking socket, or -1 with the reason in `verdict`.
 */
int dial(const struct broker *broker, const struct destination *target, bool named_by_policy,
         enum connection_verdict *verdict);
