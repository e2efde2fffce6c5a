/* What a caller is told that its jobs get. Each appends one packed description (server/protocol/descriptions.h). */
#pragma once

#include "server/planning/request_head.h"
#include "server/planning/session_record.h"

/* The head must have its plan. */
void describe_role(struct buffer *out, const struct request_head *head);
void describe_session(struct buffer *out, const char *id, const struct request_head *head);
/* For a paused session that the policy does not allow: what it last had. */
void describe_stored_session(struct buffer *out, const struct session_record *record);
