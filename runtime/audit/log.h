/* Appending to the audit log, safely beside other processes that do the same. */
#pragma once

#include "runtime/audit/origin.h"
#include "runtime/base/buffer.h"
#include "runtime/base/state.h"
#include "runtime/policy/audit_settings.h"
#include "runtime/policy/labels.h"
#include "runtime/policy/server_settings.h"

/* A caller that reached runtier through a server. */
struct remote_caller {
    char name[CALLER_NAME_MAX + 1];
    int64_t uid; /* the uid of the socket's peer; -1 over TCP */
    struct request_origin origin;
    struct labels labels; /* of the session that the request is about, or else of the request itself */
};

struct audit_log {
    const struct state *state;
    int fd;
    struct audit_settings settings;     /* borrowed */
    const struct remote_caller *caller; /* NULL for whoever runs this process; borrowed */
    const char *session;                /* NULL outside a session; borrowed */
    const char *batch;                  /* NULL outside a batch; borrowed */
    int64_t batch_index;                /* of the job that is being run; negative for anything else */
};

enum audit_durability { AUDIT_BUFFERED, AUDIT_ON_DISK };

int audit_open(struct audit_log *log, const struct state *state, struct error *err);
/*
 * `body` is a JSON object. After ERROR_AUDIT_NOT_FORWARDED the record is in the log, but did not reach syslog or
 * journald.
 */
int audit_append(const struct audit_log *log, const struct buffer *body, enum audit_durability durability,
                 struct error *err);
/* Starts a new file now, however small the present one is. If that fails, the log goes on in the old one. */
void audit_rotate(const struct audit_log *log);
void audit_close(struct audit_log *log);
