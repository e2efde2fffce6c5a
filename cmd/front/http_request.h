/* One HTTP request, from its headers to its response. These are libmicrohttpd's callbacks. */
#pragma once

#include <microhttpd.h>

enum MHD_Result http_request_advance(void *unused, struct MHD_Connection *http, const char *url, const char *method,
                                     const char *version, const char *data, size_t *length, void **context);
void http_request_end(void *unused, struct MHD_Connection *http, void **context, enum MHD_RequestTerminationCode code);
/* Decodes a URL. A NUL would cut it short, so each becomes 0xFF, which no valid name or path has. */
size_t http_request_unescape(void *unused, struct MHD_Connection *http, char *text);
