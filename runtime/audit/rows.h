/*
 * Joins the audit log's records into rows. A run or a batch is one row, which is complete at its last record, and any
 * other record is a row by itself. Memory is bounded: if too many runs are open, the oldest is given out as it is.
 */
#pragma once

#include "runtime/audit/members.h"
#include "runtime/base/buffer.h"

/* The members that a row takes from its records. */
/* clang-format off */
#define ROW_FIELDS(X) \
    X(TIME, "time") X(END, "end") X(ID, "id") X(EVENT, "event") \
    X(CALLER, "caller") X(PEER, "peer") X(UID, "uid") X(TRACEPARENT, "traceparent") \
    X(REQUEST_ID, "request_id") X(LABELS, "labels") X(SESSION, "session") X(BATCH, "batch") \
    X(ROLE, "role") X(BACKEND, "backend") X(OCI, "oci") X(NAMESPACE, "namespace") \
    X(POD, "pod") X(COMMAND, "command") X(CODE_SHA256, "code_sha256") X(ANSWER, "answer") \
    X(DECISION, "decision") X(STATUS, "status") X(EXIT_CODE, "exit_code") X(SIGNAL, "signal") \
    X(ERROR, "error") X(NETWORK, "network") X(ROUTES, "routes") X(JOB_COUNT, "job_count") \
    X(COUNT, "count") X(PATH, "path") X(PORT, "port") X(REASON, "reason") X(ACTION, "action") X(OWNER, "owner")
/* clang-format on */

#define ROW_FIELD_ENUM(name, key) ROW_##name,
enum row_field { ROW_FIELDS(ROW_FIELD_ENUM) ROW_FIELD_COUNT };
extern const struct span row_keys[ROW_FIELD_COUNT];

/* The statuses of a row that are no job's verdict. */
#define ROW_STATUSES "interrupted", "unfinished", "allowed", "done"

struct audit_row {
    struct span fields[ROW_FIELD_COUNT]; /* as JSON */
    struct span records;                 /* one a line, if they were asked for */
};

typedef void row_visitor(void *context, const struct audit_row *row);

struct row_joiner *row_joiner_create(row_visitor *visit, void *context, bool keeps_records);
/* Returns false if the line has no event. */
bool row_joiner_add(struct row_joiner *joiner, const struct buffer *line);
/* Gives out the rows that are still open, and frees the joiner. */
void row_joiner_finish(struct row_joiner *joiner);
