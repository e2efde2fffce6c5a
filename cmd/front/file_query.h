/* The query of a request to /files, which says what to do with the path. */
#pragma once

#include <microhttpd.h>

#include "server/protocol/request_message.h"

/* Sets the message's `file` and `attributes`, and for a watch its operation. */
int file_query_read(struct MHD_Connection *http, const char *method, struct request_message *message,
                    struct error *err);
