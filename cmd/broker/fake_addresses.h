/*
 * Fake addresses, and the DNS server that hands them out. The job gets one for each allowed name, so that the address
 * of a connection tells which name it is for.
 */
#pragma once

#include "cmd/broker/broker.h"
#include "runtime/wire/link.h"

/* Returns the name's entry, making it if need be, or NULL if there are too many names. */
struct known_name *fake_address_for(const struct broker *broker, const char *name);
/* Returns the name that a fake address stands for, or any other address unchanged. */
struct destination fake_address_resolve(const struct broker *broker, const struct destination *address);
/* Answers a FRAME_DATAGRAM. */
void fake_address_answer(const struct broker *broker, struct link *link, const struct frame *query);
