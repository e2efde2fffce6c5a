/* Forwards copies of audit records to syslog and journald. */
#pragma once

#include "runtime/audit/log.h"

/* Whether this process lacks the privilege to reach one of the sockets. */
bool audit_forward_is_forbidden(const struct audit_settings *settings);
/* `record` is one line of JSON, without its newline. */
int audit_forward(const struct audit_log *log, const char *record, struct error *err);
