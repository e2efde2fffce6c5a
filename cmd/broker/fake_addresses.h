/* The addresses that the job is given for names, and the DNS that gives them. */
#pragma once

#include "cmd/broker/broker.h"
#include "runtime/wire/tunnel.h"

/* The name's entry, which is made if need be. NULL if there are too many. */
struct known_name *fake_address_for(const struct broker *broker, const char *name);
/* What the job means by connecting to this address: a name, or else the address itself. */
struct destination fake_address_meaning(const struct broker *broker, const struct destination *address);
void fake_address_answer(const struct broker *broker, struct tunnel *tunnel, struct tunnel_header from,
                         const char *query);
