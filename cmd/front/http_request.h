/* One HTTP request, from its headers to its answer. These are libmicrohttpd's callbacks. */
#pragma once

#include <microhttpd.h>

enum MHD_Result http_request_advance(void *unused, struct MHD_Connection *http, const char *url, const char *method,
                                     const char *version, const char *data, size_t *length, void **context);
void http_request_end(void *unused, struct MHD_Connection *http, void **context, enum MHD_RequestTerminationCode code);
/* Decodes a URL, and turns a NUL in it, which would cut it short, into a byte that no name may have. */
size_t http_request_unescape(void *unused, struct MHD_Connection *http, char *text);
