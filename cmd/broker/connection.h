/* Serving one client. A function that returns false wants the client's connection reset. */
#pragma once

#include "cmd/broker/broker.h"
#include "runtime/base/http.h"

/* For a client that connected to a destination on the list. */
bool connection_serve(struct client *client, const struct destination *target);
/* For a client of the proxy port, which says where it wants to go. */
bool proxy_serve(struct client *client);

/* Reads more into `unread`. Returns what recv does. */
long client_receive(struct client *client, int flags);
/* 1 with a request, whose head is taken from `unread`; 0 if the client has left; -1 if it is malformed. */
int client_read_request(struct client *client, struct arena *arena, struct http_request *request);
/* Answers with an HTTP error that says why, and waits for the client to have read it. */
void client_refuse(struct client *client, enum connection_verdict verdict);
/* Waits a moment for what was written to the client to arrive, which a reset would throw away. */
void client_await_sent(const struct client *client);
