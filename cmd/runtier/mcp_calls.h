/* Carries out the MCP front's tool requests by calling a server. */
#pragma once

#include "cmd/runtier/options.h"
#include "runtime/base/node.h"
#include "server/protocol/tool_channel.h"

struct toolbox {
    struct invocation *invocation;
    const char *server;
    const char *session_name, *session_id; /* NULL for a role with approval, whose jobs run without a session */
    uint64_t timeout_ms;
    struct buffer terms; /* the server's description of the session, or of the role */
};

/* Asks the server what the role allows, and creates or joins the session. */
int toolbox_open(struct toolbox *toolbox, struct error *err);
/* A failure is reported in `answer`. The request is cancelled once `cancel_fd` is readable. */
void toolbox_carry_out(struct toolbox *toolbox, const struct tool_order *order, const struct buffer *payload,
                       int cancel_fd, struct tool_answer *answer, struct buffer *body);
/* Ends the session, unless the operator named it. */
void toolbox_close(struct toolbox *toolbox);
