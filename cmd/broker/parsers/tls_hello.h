/* Just enough of TLS to know whom a client is asking for. Pure functions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cmd/broker/parsers/packets.h"

enum {
    TLS_RECORD_HEADER_BYTES = 5,
    TLS_HANDSHAKE = 22,
    TLS_CLIENT_HELLO = 1,
    /* A record's header, and a ServerHello up to the end of its random. */
    TLS_SERVER_START_BYTES = 43,
};

/* 1 or 0, or -1 if it takes more bytes to tell. Servers differ in the versions and first records that they put up with.
 */
int tls_is_start(const uint8_t *bytes, size_t length);
/* Takes a ClientHello without its four-byte header. `name` is empty if it has none. */
bool tls_hello_name(const uint8_t *hello, size_t length, char name[HOST_BYTES_MAX]);
/* Whether this is a ServerHello that does not ask for the client's hello again. */
bool tls_server_accepted(const uint8_t start[TLS_SERVER_START_BYTES]);
