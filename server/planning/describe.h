/* What a caller is told that its jobs get. Both append one packed description (server/protocol/descriptions.h). */
#pragma once

#include "server/planning/request_head.h"

/* The head must have its plan. */
void describe_role(struct buffer *out, const struct request_head *head);
void describe_session(struct buffer *out, const char *id, const struct request_head *head);
