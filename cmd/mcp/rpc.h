/*
 * Parses and writes JSON-RPC as MCP uses it, both in the older revisions, which begin with a handshake, and in the
 * current one, which does not. This module does no I/O.
 */
#pragma once

#include "runtime/base/json.h"

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_UNKNOWN_METHOD = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_UNSUPPORTED_VERSION = -32022,
};

/* The protocol revisions that the client has used so far. Each is a static string, or NULL. */
struct rpc_client {
    const char *agreed; /* the revision agreed in the handshake */
    const char *latest; /* that of its last request: the best guess for a line that cannot be parsed */
};

struct rpc_request {
    const char *method;             /* NULL for a response, which is ignored */
    const struct node *id, *params; /* a request without an id is a notification */
    const char *revision;           /* the revision in which to answer */
    bool in_batch;
};

/*
 * These return 0, or the JSON-RPC error code to answer with. Either way, what they fill in lives in the arena. A line
 * holds one message or a list of them. `whole` stands for the line itself, for an error that concerns all of it.
 */
int rpc_parse_line(const struct rpc_client *client, struct arena *arena, struct buffer *line, const struct node **root,
                   struct rpc_request *whole, struct error *err);
int rpc_read_message(struct rpc_client *client, const struct node *message, bool in_batch, struct rpc_request *request,
                     struct error *err);
bool rpc_same_id(const struct node *one, const struct node *other);

/* Each of these adds one line to `out`. Write a result's members between rpc_result_begin and rpc_result_end. */
void rpc_write_error(struct buffer *out, const struct rpc_request *request, int code, const char *message);
struct json rpc_result_begin(struct buffer *out, const struct rpc_request *request);
void rpc_result_end(struct json *json, struct buffer *out);
/* Writes the members that say how long a client may cache a result. Only the current revision has them. */
void rpc_write_cache_hints(struct json *json, const struct rpc_request *request);
/* Writes the answer to `initialize` or to `server/discover`. */
void rpc_write_server_info(struct buffer *out, const struct rpc_request *request);
