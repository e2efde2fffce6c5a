/* Forwards copies of audit records to syslog and journald. */
#pragma once

#include "runtime/audit/log.h"

/* `record` is one line of JSON, without its newline. */
int audit_forward(const struct audit_log *log, const char *record, struct error *err);
