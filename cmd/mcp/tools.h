/*
 * The MCP tools: their descriptions for the model, and the parsing of their arguments. `settings` is the server's
 * description of the session, or of a role that has no session.
 */
#pragma once

#include "runtime/base/json.h"
#include "server/protocol/tool_channel.h"

enum tool {
    RUN_CODE,
    RUN_COMMAND,
    READ_FILE,
    WRITE_FILE,
    START_PROCESS,
    LIST_PROCESSES,
    READ_PROCESS,
    WRITE_PROCESS,
    STOP_PROCESS,
};

struct tool_use {
    struct tool_request request;
    struct buffer payload;
    bool in_base64;
};

void tools_write_list(struct json *json, const struct node *settings);
/* Returns the tool, or -1. */
int tool_find(const struct node *settings, const char *name, struct error *err);
/* `use` must start zeroed. The caller frees its payload. */
int tool_read_arguments(enum tool tool, const struct node *arguments, struct tool_use *use, struct error *err);
