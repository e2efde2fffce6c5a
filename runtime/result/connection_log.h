/*
 * The log of the destinations that a job reached or was refused. The broker keeps it in memory that it shares with the
 * supervisor, and writes each entry before it connects, so the log is complete even if the broker is killed.
 */
#pragma once

#include "runtime/base/json.h"
#include "runtime/policy/destination.h"
#include "runtime/secrets/mask.h"

enum { CONNECTION_LOG_ENTRIES_MAX = 64 };

enum connection_verdict {
    CONNECTION_ALLOWED,
    /* The connection was allowed, but failed. */
    CONNECTION_UNRESOLVED,
    CONNECTION_UNREACHABLE,
    CONNECTION_PROXY_REFUSED,
    CONNECTION_TLS_FAILED,
    /* The connection was denied. */
    CONNECTION_NOT_LISTED,
    CONNECTION_FORBIDDEN_ADDRESS,
    CONNECTION_OTHER_NAME,
    CONNECTION_MALFORMED,
    CONNECTION_TOO_MANY,
    CONNECTION_METHOD,
    CONNECTION_PATH,
    CONNECTION_END,
};

struct connection_log_entry {
    char host[HOST_BYTES_MAX];
    uint16_t port; /* 0 for a name that was refused when it was looked up */
    uint16_t verdict;
};

struct connection_log_list {
    uint32_t count, omitted;
    struct connection_log_entry entries[CONNECTION_LOG_ENTRIES_MAX];
};

/* Requests through a route that have the same server, method, path and verdict. */
struct route_use {
    struct connection_log_entry server;
    char method[24], path[256];
    uint32_t count;
};

struct connection_log {
    struct connection_log_list allowed, denied;
    uint32_t route_count, routes_omitted;
    struct route_use routes[CONNECTION_LOG_ENTRIES_MAX];
};

const char *connection_verdict_name(enum connection_verdict verdict);
/* Returns what the verdict means, and what to do about it. */
const char *connection_verdict_advice(enum connection_verdict verdict);
bool connection_verdict_is_denial(enum connection_verdict verdict);

/* A destination is listed once if allowed, and once for each reason if denied. */
void connection_log_add(struct connection_log *connection_log, const char *host, uint16_t port,
                        enum connection_verdict verdict);
/* The query of `path` is left out, since it often holds data or credentials. */
void connection_log_add_request(struct connection_log *connection_log, const struct destination *server,
                                const char *method, const char *path, enum connection_verdict verdict);
/* Sanitises a copy of the broker's log, which is not trusted, and masks any secret that a job put in a name. */
void connection_log_clean(struct connection_log *connection_log, const struct mask *mask);
/* Writes the member `network`. `connection_log` may be NULL. */
void connection_log_write(struct json *json, const struct connection_log *connection_log, bool broker_lost);
/* Writes the member `routes`, if a route was used. */
void connection_log_write_routes(struct json *json, const struct connection_log *connection_log);
