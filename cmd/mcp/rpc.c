#include "cmd/mcp/rpc.h"

#include <string.h>

#include "runtime/base/version.h"

#define META_PREFIX "io.modelcontextprotocol/"

/* Newest first. The current one has no handshake. */
static const char *const versions[] = {"2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05", NULL};

static bool is_id(const struct node *id)
{
    return id->kind == NODE_STRING || id->kind == NODE_NUMBER;
}

static int refuse(int code, const char *message, struct error *err)
{
    error_set(err, ERROR_INVALID_REQUEST, "%s", message);
    return code;
}

int rpc_parse(struct arena *arena, struct buffer *line, struct rpc_request *request, struct error *err)
{
    const struct node *message;
    *request = (struct rpc_request){0};
    if (json_parse(arena, line, &message, err) < 0) {
        error_prefix(err, err->code, "the line is not JSON");
        return RPC_PARSE_ERROR;
    }
    if (message->kind != NODE_MAP)
        return refuse(RPC_INVALID_REQUEST, "send one JSON-RPC object a line, and no batches", err);
    const struct node *id = node_get(message, "id"), *method = node_get(message, "method");
    if (!method && (node_get(message, "result") || node_get(message, "error")))
        return 0;
    if (id && !is_id(id))
        return refuse(RPC_INVALID_REQUEST, "id must be a string or a number", err);
    request->id = id;
    if (strcmp(node_text(message, "jsonrpc", ""), "2.0") != 0)
        return refuse(RPC_INVALID_REQUEST, "jsonrpc must be \"2.0\"", err);
    if (!method || method->kind != NODE_STRING || strlen(method->text) != method->length)
        return refuse(RPC_INVALID_REQUEST, "method must be a name, such as tools/call", err);
    request->method = method->text;
    request->params = node_get(message, "params");
    if (!id)
        return 0;
    if (request->params && request->params->kind != NODE_MAP && request->params->kind != NODE_NULL)
        return refuse(RPC_INVALID_PARAMS, "params must be an object", err);
    struct names known = names_of(versions);
    request->version = node_text(node_get(request->params, "_meta"), META_PREFIX "protocolVersion", NULL);
    if (request->version && !names_contain(&known, request->version))
        return refuse(RPC_UNSUPPORTED_VERSION, "this protocol version is not supported", err);
    return 0;
}

bool rpc_same_id(const struct node *one, const struct node *other)
{
    return one && other && is_id(one) && one->kind == other->kind && one->length == other->length &&
           memcmp(one->text, other->text, one->length) == 0;
}

static struct json begin(struct buffer *out, const struct rpc_request *request, const char *member)
{
    struct json json = json_to_buffer(out, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "jsonrpc", "2.0");
    if (request->id)
        json_node(&json, "id", request->id);
    else
        json_null(&json, "id");
    json_object(&json, member);
    return json;
}

void rpc_result_end(struct json *json, struct buffer *out)
{
    json_object_end(json);
    json_object_end(json);
    json_finish(json);
    buffer_add(out, "\n");
}

void rpc_write_error(struct buffer *out, const struct rpc_request *request, int code, const char *message)
{
    struct json json = begin(out, request, "error");
    json_integer(&json, "code", code);
    json_string(&json, "message", message);
    if (code == RPC_UNSUPPORTED_VERSION) {
        struct names known = names_of(versions);
        json_object(&json, "data");
        json_strings(&json, "supported", &known);
        json_string(&json, "requested", request->version);
        json_object_end(&json);
    }
    rpc_result_end(&json, out);
}

static void write_identity(struct json *json, const char *key)
{
    json_object(json, key);
    json_string(json, "name", "runtier");
    json_string(json, "version", RUNTIER_VERSION);
    json_object_end(json);
}

static bool is_current(const struct rpc_request *request)
{
    return request->version && strcmp(request->version, versions[0]) == 0;
}

struct json rpc_result_begin(struct buffer *out, const struct rpc_request *request)
{
    struct json json = begin(out, request, "result");
    if (is_current(request)) {
        json_string(&json, "resultType", "complete");
        json_object(&json, "_meta");
        write_identity(&json, META_PREFIX "serverInfo");
        json_object_end(&json);
    }
    return json;
}

void rpc_write_lifetime(struct json *json, const struct rpc_request *request)
{
    if (is_current(request)) {
        json_string(json, "cacheScope", "private");
        json_integer(json, "ttlMs", 0);
    }
}

void rpc_write_greeting(struct buffer *out, struct rpc_request *request)
{
    struct names known = names_of(versions), older = names_of(versions + 1);
    bool is_handshake = strcmp(request->method, "initialize") == 0;
    request->version = is_handshake ? NULL : versions[0];
    struct json json = rpc_result_begin(out, request);
    if (is_handshake) {
        const char *wanted = node_text(request->params, "protocolVersion", "");
        json_string(&json, "protocolVersion", names_contain(&older, wanted) ? wanted : older.items[0]);
        write_identity(&json, "serverInfo");
    } else {
        json_strings(&json, "supportedVersions", &known);
    }
    rpc_write_lifetime(&json, request);
    json_object(&json, "capabilities");
    json_object(&json, "tools");
    json_object_end(&json);
    json_object_end(&json);
    rpc_result_end(&json, out);
}
