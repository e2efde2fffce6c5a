/* Reading the audit log in constant memory, and checking its chain. */
#pragma once

#include "runtime/audit/chain.h"
#include "runtime/base/state.h"

/* `line` has no newline, and the visitor may modify it. `link` is NULL if the line is not a record. */
typedef void audit_visitor(void *context, struct buffer *line, bool ended, const struct chain_link *link);

/*
 * Visits each line that was in the log when the call began, starting with the oldest file. A missing log has no lines.
 */
int audit_read(const struct state *state, audit_visitor *visit, void *context, struct error *err);
/* Fails if there is a log that this user cannot read. */
int audit_check_readable(const struct state *state, struct error *err);

struct audit_verdict {
    uint64_t records, torn;
    uint64_t first_sequence;  /* above 1 if earlier files have been moved away */
    bool begins_by_retention; /* the log says that retention deleted those files */
    struct digest head;
    char fault_file[256];
    uint64_t fault_line; /* 0 if the fault is not on a line */
    const char *fault;   /* NULL if the chain is whole */
};

/* `known_hash`, if given, must be in the chain. That is how the removal of the last records is detected. */
int audit_verify(const struct state *state, const char *known_hash, struct audit_verdict *verdict, struct error *err);
