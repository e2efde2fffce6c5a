/* What a client says about a process or a run in a URL's query, or in a small JSON body. */
#pragma once

#include "server/protocol/request_message.h"

bool takes_process_parameters(const struct request_message *message);
/* `value` is NULL for a name without "=". */
int process_parameter_read(struct request_message *message, const char *name, const char *value, struct error *err);
/* For an operation whose body is BODY_SIGNAL or BODY_TERMINAL_SIZE. */
int process_arguments_read(struct request_message *message, const struct field *body, struct error *err);
