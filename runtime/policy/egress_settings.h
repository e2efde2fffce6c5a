/*
 * The policy's settings for connections out of a sandbox. The broker reads its own copy of them with the same
 * functions.
 */
#pragma once

#include "runtime/policy/destination.h"

enum { CONNECTIONS_DEFAULT = 128, CONNECTIONS_MAX = 1024, ROUTES_MAX = 64 };

struct url {
    const char *text;
    struct destination server; /* a name or one address */
    const char *path;          /* "", or a path without a trailing slash */
};

struct route {
    struct url url;
    const char *header, *prefix;
    struct names methods, paths; /* empty for any */
    const char *ca_file;
    bool is_plain; /* http, without TLS */
};

/* Exactly one of the two is set. */
struct secret_source {
    const char *file, *variable;
};

struct pinned_host {
    struct destination name, address;
};

struct egress_settings {
    struct pinned_host *hosts;
    size_t host_count;
    struct url proxy; /* its text is NULL if there is none */
    struct secret_source proxy_credentials;
    struct destinations direct;
    uint64_t max_connections;
};

bool is_header_text(const char *text);
/* These skip the keys that name a file or a variable of the host: `ca_file` and `proxy_credentials`. */
int route_read(const struct field *map, struct route *route, struct error *err);
int egress_settings_read(const struct field *hosts, const struct field *egress, struct egress_settings *settings,
                         struct error *err);
