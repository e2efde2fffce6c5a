/* Carrying out the orders of the MCP front, as calls to a server. */
#pragma once

#include "cmd/runtier/options.h"
#include "runtime/base/node.h"
#include "server/protocol/tool_channel.h"

struct toolbox {
    struct invocation *invocation;
    const char *server;
    const char *session_name, *session_id; /* NULL for a role with approval, whose jobs each run alone */
    uint64_t timeout_ms;
    struct buffer terms; /* the server's description of the session, or of the role */
};

/* Finds out what the role gets, and creates or joins its session. */
int toolbox_open(struct toolbox *toolbox, struct error *err);
/* A failure is in the answer. It is cancelled once `cancel_fd` is readable. */
void toolbox_carry_out(struct toolbox *toolbox, const struct tool_order *order, const struct buffer *payload,
                       int cancel_fd, struct tool_answer *answer, struct buffer *body);
/* Ends the session, unless the operator named it. */
void toolbox_close(struct toolbox *toolbox);
