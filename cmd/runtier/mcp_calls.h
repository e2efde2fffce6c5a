/* Carries out the MCP front's tool requests by calling a server. */
#pragma once

#include "cmd/runtier/options.h"
#include "runtime/base/node.h"
#include "server/protocol/tool_channel.h"

struct tool_client {
    struct invocation *invocation;
    const char *server;
    const char *session_name, *session_id; /* NULL for a role with approval, whose jobs run without a session */
    uint64_t timeout_ms;
    bool has_tried_bash, lacks_bash; /* the first command finds that out */
    bool is_paused;
    struct error ending;    /* why an earlier session ended, until the front has been told */
    struct buffer settings; /* the server's description of the session, or of the role */
};

/* Asks the server what the role allows, and creates or joins the session. */
int tool_client_open(struct tool_client *client, struct error *err);
/* A failure is reported in `answer`. The request is cancelled once `cancel_fd` is readable. */
void tool_client_execute(struct tool_client *client, const struct tool_request *tool_request,
                         const struct buffer *payload, int cancel_fd, struct tool_answer *answer, struct buffer *body);
/* Ends the session, unless the operator named it. */
void tool_client_close(struct tool_client *client);
