/* Which addresses the broker may connect to. Pure functions; IPv4 is in its mapped form. */
#pragma once

#include "runtime/policy/destination.h"

/* The IPv4 address that a NAT64 or 6to4 address leads to; any other address as it is. */
struct destination address_unwrapped(const struct destination *address);
/* Not loopback, link-local, private, carrier-NAT, unspecified, multicast or reserved, in any spelling. */
bool address_is_public(const struct destination *address);
/* Whether a range names it and its port. A /0 means the internet, and so names no address in particular. */
bool address_is_given(const struct destination *address, const struct destinations *ranges);
