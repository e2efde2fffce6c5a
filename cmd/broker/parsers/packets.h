/* Parses the job's DNS queries and the first packets of its connections. These are pure functions. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/policy/destination.h"

enum { DNS_TYPE_A = 1, DNS_TYPE_AAAA = 28 };
enum dns_outcome { DNS_OK = 0, DNS_SERVER_FAILURE = 2, DNS_NO_SUCH_NAME = 3 };

struct dns_query {
    char name[HOST_BYTES_MAX]; /* lower case; empty unless it is a host name */
    uint16_t type;
    size_t length; /* of the header and the question */
};

bool dns_query_parse(const char *bytes, size_t length, struct dns_query *query);
/* The reply has the IPv4 `address` as its answer, or no answer if that is 0. */
void dns_append_reply(struct buffer *out, const char *bytes, const struct dns_query *query, enum dns_outcome outcome,
                      uint32_t address);

/* Gets the destination of an IP packet that holds TCP. */
bool packet_destination(const uint8_t *packet, size_t length, struct destination *destination);
