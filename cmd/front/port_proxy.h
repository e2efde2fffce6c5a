/* A request to a session's port, from its headers to the end of the job's response. These are libmicrohttpd's
 * callbacks. */
#pragma once

#include <microhttpd.h>

enum MHD_Result port_proxy_advance(struct MHD_Connection *http, const char *method, const char *data, size_t *length,
                                   void **context);
void port_proxy_end(void **context);
