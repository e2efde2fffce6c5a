#include "cmd/mcp/rpc.h"

#include <stdlib.h>
#include <string.h>

#include "cmd/mcp/batch.h"
#include "runtime/base/version.h"

#define META_PREFIX "io.modelcontextprotocol/"
#define VERSION_KEY META_PREFIX "protocolVersion"
#define CAPABILITIES_KEY META_PREFIX "clientCapabilities"

/* The current revision has no handshake. Revisions are dates, so they can be compared as text. */
#define CURRENT "2026-07-28"
#define FIRST_WITH_OPTIONAL_ID "2025-11-25"
#define ONLY_WITH_BATCHES "2025-03-26"

static const char *const versions[] = {CURRENT, "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05", NULL};

static bool is_text(const struct node *node)
{
    return node && node->kind == NODE_STRING && strlen(node->text) == node->length;
}

static bool is_same(const char *text, const char *other)
{
    return text && strcmp(text, other) == 0;
}

/* To JSON Schema, 1.0 and 1e3 are integers too, and so is every double that is too large to have a fraction. */
static bool is_id(const struct node *id)
{
    if (id->kind != NODE_NUMBER)
        return id->kind == NODE_STRING;
    double value = strtod(id->text, NULL);
    return value > 0x1p53 || value < -0x1p53 || value == (double)(int64_t)value;
}

static const char *find_revision(const char *const *among, const char *wanted)
{
    while (*among && strcmp(*among, wanted) != 0)
        among++;
    return *among;
}

static int refuse(int code, const char *message, struct error *err)
{
    error_set(err, ERROR_INVALID_REQUEST, "%s", message);
    return code;
}

int rpc_parse_line(const struct rpc_client *client, struct arena *arena, struct buffer *line, const struct node **root,
                   struct rpc_request *whole, struct error *err)
{
    *whole = (struct rpc_request){.revision = client->latest};
    if (json_parse(arena, line, root, err) < 0) {
        error_prefix(err, err->code, "the line is not JSON");
        return RPC_PARSE_ERROR;
    }
    if ((*root)->kind != NODE_LIST)
        return 0;
    if (!is_same(client->agreed, ONLY_WITH_BATCHES))
        return refuse(RPC_INVALID_REQUEST,
                      "send one JSON-RPC object a line; batches need a handshake for revision " ONLY_WITH_BATCHES, err);
    if ((*root)->count > 0 && (*root)->count <= BATCH_MESSAGES_MAX)
        return 0;
    error_set(err, ERROR_INVALID_REQUEST, "a batch must have 1 to %d messages", BATCH_MESSAGES_MAX);
    return RPC_INVALID_REQUEST;
}

static const struct node *metadata(const struct rpc_request *request, const char *key)
{
    return node_get(node_get(request->params, "_meta"), key);
}

/* In the current revision, every request names its revision and the client's capabilities. */
static int read_metadata(struct rpc_request *request, struct error *err)
{
    const struct node *version = metadata(request, VERSION_KEY), *capabilities = metadata(request, CAPABILITIES_KEY);
    if (!is_text(version))
        return refuse(RPC_INVALID_PARAMS, "params._meta must have \"" VERSION_KEY "\", such as \"" CURRENT "\"", err);
    const char *named = find_revision(versions, version->text);
    if (!named)
        return refuse(RPC_UNSUPPORTED_VERSION, "this protocol version is not supported", err);
    request->revision = is_same(request->method, "server/discover") ? CURRENT : named;
    if (!is_same(request->revision, CURRENT))
        return 0;
    if (!capabilities || capabilities->kind != NODE_MAP)
        return refuse(RPC_INVALID_PARAMS, "params._meta must have \"" CAPABILITIES_KEY "\", an object such as {}", err);
    if (!is_same(request->method, "initialize") && !is_same(request->method, "ping"))
        return 0;
    error_set(err, ERROR_INVALID_REQUEST, "revision " CURRENT " has no %s; use server/discover", request->method);
    return RPC_UNKNOWN_METHOD;
}

static int choose_revision(struct rpc_client *client, struct rpc_request *request, struct error *err)
{
    bool is_handshake = is_same(request->method, "initialize");
    bool has_metadata = metadata(request, VERSION_KEY) || metadata(request, CAPABILITIES_KEY);
    bool needs_metadata = is_same(request->method, "server/discover") ||
                          (!is_handshake && !client->agreed && is_same(client->latest, CURRENT));
    request->revision = needs_metadata ? CURRENT : client->agreed;
    int code = has_metadata || needs_metadata ? read_metadata(request, err) : 0;
    if (request->in_batch && (is_handshake || !is_same(request->revision, ONLY_WITH_BATCHES)))
        return refuse(RPC_INVALID_REQUEST, "a batch cannot hold initialize, or a request of another revision", err);
    if (code == 0 && is_handshake) {
        const char *wanted = find_revision(versions + 1, node_text(request->params, "protocolVersion", ""));
        request->revision = client->agreed = wanted ? wanted : versions[1];
    }
    if (code == 0)
        client->latest = request->revision;
    return code;
}

int rpc_read_message(struct rpc_client *client, const struct node *message, bool in_batch, struct rpc_request *request,
                     struct error *err)
{
    const struct node *id = node_get(message, "id"), *method = node_get(message, "method");
    *request = (struct rpc_request){.params = node_get(message, "params"), .in_batch = in_batch};
    request->revision = metadata(request, VERSION_KEY) ? CURRENT : client->latest;
    if (message->kind != NODE_MAP)
        return refuse(RPC_INVALID_REQUEST, "a message must be a JSON-RPC object", err);
    if (!method && (node_get(message, "result") || node_get(message, "error")))
        return 0;
    if (id && !is_id(id))
        return refuse(RPC_INVALID_REQUEST, "id must be a string or an integer", err);
    request->id = id;
    if (strcmp(node_text(message, "jsonrpc", ""), "2.0") != 0)
        return refuse(RPC_INVALID_REQUEST, "jsonrpc must be \"2.0\"", err);
    if (!is_text(method))
        return refuse(RPC_INVALID_REQUEST, "method must be a name, such as tools/call", err);
    request->method = method->text;
    if (!id)
        return 0;
    if (request->params && request->params->kind != NODE_MAP && request->params->kind != NODE_NULL)
        return refuse(RPC_INVALID_PARAMS, "params must be an object", err);
    return choose_revision(client, request, err);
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
    /* The older revisions have no error without an id, so for them the id is null, as JSON-RPC itself requires. */
    if (request->id)
        json_node(&json, "id", request->id);
    else if (request->revision && strcmp(request->revision, FIRST_WITH_OPTIONAL_ID) < 0)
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
        json_string(&json, "requested", metadata(request, VERSION_KEY)->text);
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
    return is_same(request->revision, CURRENT);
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

void rpc_write_cache_hints(struct json *json, const struct rpc_request *request)
{
    if (is_current(request)) {
        json_string(json, "cacheScope", "private");
        json_integer(json, "ttlMs", 0);
    }
}

void rpc_write_server_info(struct buffer *out, const struct rpc_request *request)
{
    struct names known = names_of(versions);
    struct json json = rpc_result_begin(out, request);
    if (!is_current(request)) {
        json_string(&json, "protocolVersion", request->revision);
        write_identity(&json, "serverInfo");
    } else {
        json_strings(&json, "supportedVersions", &known);
    }
    rpc_write_cache_hints(&json, request);
    json_object(&json, "capabilities");
    json_object(&json, "tools");
    json_object_end(&json);
    json_object_end(&json);
    rpc_result_end(&json, out);
}
