/*
 * The audit of a session's ports. A page makes hundreds of connections, so only the first to each port has a record of
 * its own. All are summed up in one record a minute.
 */
#pragma once

#include "runtime/audit/events.h"
#include "server/worker/active_request.h"

/* Counts a connection. It fails if that needs a record which cannot be written. */
int port_tally_connect(struct active_request *request, struct error *err);
/* Adds to the sums of the request's port. */
void port_tally_add(struct active_request *request, struct port_use use);
/* Writes the sums now, if there are any. */
void port_tally_write(struct worker_state *worker);
