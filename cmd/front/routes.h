/* From a method and a URL to an operation. */
#pragma once

#include "server/protocol/request_message.h"

enum { API_OPENAPI = FRONT_IS_IDLE + 1 }; /* the front answers this one itself */

/* Sets the message's operation, target and path. `url` is decoded. For a wrong method, `allowed` gets the right ones.
 */
int route_find(const char *method, const char *url, struct request_message *message, struct buffer *allowed,
               struct error *err);
