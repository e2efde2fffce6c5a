/*
 * Plans the sandbox that a session starts with: a new one, one on a copy of a snapshot's or another session's files, or
 * the next one of a session that was paused. The monitor does this to admit the request, and the worker to carry it
 * out.
 */
#pragma once

#include "server/planning/session_record.h"
#include "server/protocol/request_message.h"

/* A zeroed one can be freed. */
struct opening {
    struct request_head head;
    struct session_record source; /* of the files that it starts with; its `id` is NULL if there are none */
    enum volume_kind source_kind;
    bool resumes;
};

/* Reads the request and the source's record. Afterwards `head.request.role` is NULL only for the default role. */
int opening_read(struct opening *opening, const struct request_message *message, const struct buffer *packed_head,
                 const struct volume_store *store, const char *caller, struct error *err);
int opening_plan(struct opening *opening, const struct engine *engine, const struct policy *policy, struct error *err);
void opening_free(struct opening *opening);
