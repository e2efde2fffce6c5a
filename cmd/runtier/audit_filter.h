/* The flags that choose which rows `runtier audit list` shows. */
#pragma once

#include "cmd/runtier/options.h"
#include "runtime/audit/rows.h"

/* A row must pass each kind of test. An empty list or text is no test. */
struct audit_filter {
    struct names callers, roles, statuses; /* any of them */
    struct names hosts, ports;             /* parallel, for any of them; a port may be "" */
    struct names labels;                   /* all of them, each KEY or KEY=VALUE */
    char since[40], until[40];             /* as the log writes times */
    bool is_set;
};

int audit_filter_read(struct audit_filter *filter, struct invocation *invocation, struct error *err);
bool audit_filter_passes(const struct audit_filter *filter, struct arena *arena, const struct audit_row *row);
