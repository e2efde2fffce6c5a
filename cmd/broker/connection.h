/* Serves one client. If a function returns false, the client's connection must be reset. */
#pragma once

#include "cmd/broker/broker.h"
#include "runtime/base/http.h"

/* Serves a client that connected to an allowed destination. */
bool connection_serve(struct client *client, const struct destination *target);
/* Serves a client of the proxy port, whose request names its destination. */
bool proxy_serve(struct client *client);

/* Reads more into `unread`. Returns what recv does. */
long client_receive(struct client *client, int flags);
/*
 * Returns 1 with a request, whose head is removed from `unread`; 0 if the client has closed; or -1 if the request is
 * malformed.
 */
int client_read_request(struct client *client, struct arena *arena, struct http_request *request);
/* Answers with an HTTP error that says why, and waits for the client to have read it. */
void client_refuse(struct client *client, enum connection_verdict verdict);
/* Waits briefly for what was written to the client to arrive, since a reset would discard it. */
void client_await_sent(const struct client *client);
