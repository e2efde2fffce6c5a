/* A line from an MCP client, and what a job or a file gives back to it. */
#include <string.h>

#include "cmd/mcp/images.h"
#include "cmd/mcp/rpc.h"
#include "cmd/mcp/tools.h"
#include "cmd/mcp/words.h"
#include "test/fuzz/targets.h"

static void check_tool_call(const struct node *params)
{
    const struct node session = {.kind = NODE_STRING, .text = ""};
    const struct node terms = {.kind = NODE_MAP, .members = &(struct member){"id", 0, &session}, .count = 1};
    struct tool_use use = {0};
    struct error err = {0};
    int tool = tool_find(&terms, node_text(params, "name", ""), &err);
    if (tool < 0 || tool_read_arguments((enum tool)tool, node_get(params, "arguments"), &use, &err) < 0)
        check_refusal(&err);
    else
        CHECK((use.request.operation != TOOL_READ && use.request.operation != TOOL_WRITE) ||
              !path_workspace_fault(use.request.name));
    buffer_free(&use.payload);
}

static void check_as_file(const char *bytes, size_t length)
{
    AUTO_BUFFER struct buffer contents = buffer_of(bytes, length), text = {0};
    image_type(bytes, length);
    if (describe_file(&text, &contents, 0, length + 1, false))
        CHECK(text.length > 0);
}

void fuzz_mcp(const char *bytes, size_t length)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer line = buffer_of(bytes, length), reply = {0};
    struct rpc_client client = {0};
    struct rpc_request request;
    const struct node *message;
    struct error err = {0};
    check_as_file(bytes, length);
    int code = rpc_parse_line(&client, &arena, &line, &message, &request, &err);
    if (code == 0)
        code = rpc_read_message(&client, message, false, &request, &err);
    if (code != 0) {
        check_refusal(&err);
        rpc_write_error(&reply, &request, code, err.message);
    } else if (request.id) {
        check_tool_call(request.params);
        rpc_write_server_info(&reply, &request);
    } else {
        return;
    }
    /* Whatever the input, the answer must be one line of JSON with the same id. */
    const struct node *answer;
    CHECK(strchr(reply.data, '\n') == reply.data + reply.length - 1 && json_parse(&arena, &reply, &answer, &err) == 0);
    CHECK(!request.id || rpc_same_id(request.id, node_get(answer, "id")));
}
