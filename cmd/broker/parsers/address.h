/* Which addresses the broker may connect to. Pure functions; IPv4 is in its mapped form. */
#pragma once

#include "runtime/policy/destination.h"

/* Returns the IPv4 address that a NAT64 or 6to4 address leads to, or any other address unchanged. */
struct destination address_unwrapped(const struct destination *address);
/*
 * Returns false for a loopback, link-local, private, carrier-NAT, unspecified, multicast or reserved address, in any
 * form.
 */
bool address_is_public(const struct destination *address);
/*
 * Returns whether one of the ranges explicitly covers the address and its port. A /0 means the internet, and so covers
 * no address explicitly.
 */
bool address_is_listed(const struct destination *address, const struct destinations *ranges);
