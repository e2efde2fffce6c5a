/* Parses just enough of TLS to find the server name that a client asks for. These are pure functions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cmd/broker/parsers/packets.h"

enum {
    TLS_RECORD_HEADER_BYTES = 5,
    TLS_HANDSHAKE = 22,
    TLS_CLIENT_HELLO = 1,
    /* This covers a record's header, and a ServerHello up to the end of its random. */
    TLS_SERVER_START_BYTES = 43,
};

/*
 * Returns whether the bytes could start TLS, or -1 if more are needed to tell. The test is lenient, because servers
 * differ in the versions and first records that they accept.
 */
int tls_is_start(const uint8_t *bytes, size_t length);
/* Takes a ClientHello without its four-byte header. `name` is empty if it has none. */
bool tls_hello_name(const uint8_t *hello, size_t length, char name[HOST_BYTES_MAX]);
/* Returns whether this is a ServerHello, rather than a request for a second ClientHello. */
bool tls_server_accepted(const uint8_t start[TLS_SERVER_START_BYTES]);
