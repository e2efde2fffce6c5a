/* Deletes old files of the audit log, and old kept code and output. The log records each deletion. */
#pragma once

#include "runtime/audit/log.h"

/* The record of a deletion has this member straight after its time. */
#define RETENTION_EVENT "\"event\":\"retention\""

struct retention_totals {
    size_t files, kept_runs;
};

/* It is safe beside writers, and beside another call. */
int retention_apply(const struct audit_log *log, const struct retention *retention, struct retention_totals *totals,
                    struct error *err);
