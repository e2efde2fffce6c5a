/*
 * What the server writes to the audit log outside any request: callers that it does not know, and retention. Each is
 * done by a short-lived child, since the monitor must not wait for the log's lock or the disk.
 */
#pragma once

#include "runtime/audit/log.h"

void audit_chores_note_unknown_caller(const char *request_id, const struct remote_caller *caller);
/* After a reload, which may have changed the retention. */
void audit_chores_restart(void);
/* Returns when to call it again. */
int64_t audit_chores_tick(void);
/* Records what has been noted but not yet recorded. */
void audit_chores_close(void);
