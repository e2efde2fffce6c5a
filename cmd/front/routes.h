/* From a method and a URL to a call. */
#pragma once

#include "server/protocol/protocol.h"

enum { API_OPENAPI = API_OPERATION_COUNT }; /* the front answers this one itself */

/* Sets the call's operation, target and path. `url` is decoded. For a wrong method, `allowed` gets the right ones. */
int route_find(const char *method, const char *url, struct request_message *message, struct buffer *allowed,
               struct error *err);
bool operation_takes_json(uint32_t operation);
