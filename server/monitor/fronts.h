/* Starting fronts, and receiving their requests. A front may have been taken over, so all that it sends is checked. */
#pragma once

#include <stdint.h>
#include <sys/socket.h>

#include "runtime/base/error.h"

int fronts_open(struct error *err);
/* Sends a copy of the connection to the front of its peer's uid, or of TCP for -1, and starts that front if need be. */
void fronts_give_connection(int64_t uid, int connection, const struct sockaddr_storage *peer, socklen_t peer_size);
/* New connections get the certificate that is in the files now, if it can be used. Logs the outcome. */
void fronts_reload_certificate(void);
void fronts_close(void);
