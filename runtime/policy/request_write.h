/* A request as the JSON that request_parse reads back the same, for sending it to a server. */
#pragma once

#include "runtime/policy/request.h"

/* It reads the files that have a host path. Text that JSON cannot carry is refused. */
int request_write(struct buffer *out, const struct request *request, struct error *err);
