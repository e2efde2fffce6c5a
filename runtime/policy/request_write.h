/* Writes a request as JSON that request_parse reads back unchanged, for sending it to a server. */
#pragma once

#include "runtime/policy/request.h"

/* Files that have a host path are read here. Text that JSON cannot carry is refused. */
int request_write(struct buffer *out, const struct request *request, struct error *err);
