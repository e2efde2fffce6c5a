/* The client's end of a TCP connection to a session's port. docs/sessions.md gives the protocol. */
#pragma once

#include "server/client/client.h"

/*
 * Copies between a non-blocking socket and the port until both have ended. It fails with the server's refusal, or with
 * ERROR_CANCELLED if either side resets the connection.
 */
int tunnel_carry(const char *server, const char *session, unsigned port, int local, struct error *err);
