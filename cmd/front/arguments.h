/* What a client says in a URL's query, or in a small JSON body. Files have a reader of their own. */
#pragma once

#include "server/protocol/request_message.h"

bool takes_query_parameters(const struct request_message *message);
/* `value` is NULL for a name without "=". */
int query_parameter_read(struct request_message *message, const char *name, const char *value, struct error *err);
/* For an operation whose body is BODY_SIGNAL or BODY_TERMINAL_SIZE. */
int process_arguments_read(struct request_message *message, const struct field *body, struct error *err);
