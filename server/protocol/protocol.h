/*
 * What a front and the rest of `runtier serve` say to each other, over SOCK_SEQPACKET sockets.
 *
 * The monitor hands a front each connection over the front's channel. For each HTTP request the front sends a call back
 * over that channel, with a new socket for the reply. Whoever carries the call out, the monitor or a worker, answers
 * there in pieces. The front closes it when its client goes away.
 */
#pragma once

#include <stdint.h>

#include "runtime/base/digest.h"
#include "runtime/base/field.h"
#include "runtime/base/path.h"

enum { FRONT_CHANNEL_FD = 3, FRONT_CERTIFICATE_FD, FRONT_KEY_FD };
enum { REQUEST_TREE_MAX = 12 << 20 };
enum { TOKEN_BYTES_MAX = 512, SESSION_NAME_MAX = 63, REQUEST_HEAD_MAX = 96 * 1024, PIECE_BYTES_MAX = 96 * 1024 };

enum api_operation {
    API_CHECK_CALLER, /* before a body is read; answered with HTTP_CONTINUE and a file for it */
    API_REFUSE,       /* the front found the fault, which is the head's text */
    API_RUN,
    API_CANCEL,
    API_CREATE_SESSION,
    API_LIST_SESSIONS,
    API_END_SESSION,
    API_SESSION_RUN,
    API_GET_FILE,
    API_PUT_FILE, /* answered with HTTP_CONTINUE, after which the front sends the file in pieces */
    API_DESCRIBE_ROLE,
    API_METRICS,
    API_READY,
    API_HEALTH,
    API_IDLE, /* no call: the front has had no connection for a while, and `number` in all */
    API_OPERATION_COUNT,
};

/*
 * The members of a request that decide where it runs follow the call as its head. The others come in a file that only
 * the worker reads, after `number` bytes of contents to which they refer. Both are in the form of
 * server/protocol/tree.h.
 */
#define HEAD_KEYS \
    KEYS("role", "tier", "image", "language", "limits", "network", "secrets", "key", "name", "keep_variables")

struct request_message {
    uint32_t operation;
    uint16_t streaming;
    uint16_t collects; /* the request asks for files */
    uint64_t number;
    char token[TOKEN_BYTES_MAX + 1];
    char target[SESSION_NAME_MAX + 1]; /* the run, session or role in the URL */
    char path[WORKSPACE_PATH_MAX + 1];
    char mode[16], mtime[48]; /* of a file that is put, as the URL has them; empty if it has none */
    struct digest digest;     /* of a request that has a key */
};

enum { REQUEST_FD_REPLY, REQUEST_FD_BODY, REQUEST_FD_COUNT };

enum http_status {
    HTTP_CONTINUE = 100,
    HTTP_OK = 200,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_METHOD_NOT_ALLOWED = 405,
    HTTP_CONFLICT = 409,
    HTTP_GONE = 410,
    HTTP_TOO_LARGE = 413,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_INTERNAL_ERROR = 500,
    HTTP_UNAVAILABLE = 503,
};

enum content { CONTENT_JSON, CONTENT_NDJSON, CONTENT_TEXT, CONTENT_BYTES, CONTENT_COUNT };

#define LENGTH_UNKNOWN UINT64_MAX

/* Its bytes follow it. If a descriptor comes with it, all of that file follows them. */
struct piece {
    uint16_t status; /* this and the next two count only in a reply's first piece */
    uint16_t content;
    uint32_t last;
    uint64_t length;
};
