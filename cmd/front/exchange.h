/* One HTTP request, from its headers to its answer. These are libmicrohttpd's callbacks. */
#pragma once

#include <microhttpd.h>

enum MHD_Result exchange_advance(void *unused, struct MHD_Connection *connection, const char *url, const char *method,
                                 const char *version, const char *data, size_t *length, void **context);
void exchange_end(void *unused, struct MHD_Connection *connection, void **context,
                  enum MHD_RequestTerminationCode code);
/* Decodes a URL, and turns a NUL in it, which would cut it short, into a byte that no name may have. */
size_t exchange_unescape(void *unused, struct MHD_Connection *connection, char *text);
