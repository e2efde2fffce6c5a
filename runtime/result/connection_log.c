#include "runtime/result/connection_log.h"

#include <string.h>
#include <sys/param.h>

static const struct {
    const char *name, *advice;
} connection_verdicts[CONNECTION_END] = {
    [CONNECTION_ALLOWED] = {"allowed", ""},
    [CONNECTION_UNRESOLVED] = {"unresolved", "the host finds no address for it; check the name, or add it to hosts"},
    [CONNECTION_UNREACHABLE] = {"unreachable", "the host could not connect to it, or lost the connection"},
    [CONNECTION_PROXY_REFUSED] = {"proxy_refused", "egress.proxy would not connect to it"},
    [CONNECTION_TLS_FAILED] = {"tls_failed", "its certificate or handshake was not accepted; see the route's ca_file"},
    [CONNECTION_NOT_LISTED] = {"not_listed", "to allow it, add it with its port to the role's network"},
    [CONNECTION_FORBIDDEN_ADDRESS] =
        {"forbidden_address", "its address is private or this host's; give that address in hosts, or as a range"},
    [CONNECTION_OTHER_NAME] = {"other_name", "it was asked for on a connection to another name"},
    [CONNECTION_MALFORMED] = {"malformed", "the broker could not tell whom the TLS hello or HTTP request was for"},
    [CONNECTION_TOO_MANY] = {"too_many", "the job has too many connections or names; see egress.max_connections"},
    [CONNECTION_METHOD] = {"method", "the route does not allow that method"},
    [CONNECTION_PATH] = {"path", "the route does not allow that path"},
};

const char *connection_verdict_name(enum connection_verdict verdict)
{
    return connection_verdicts[verdict].name;
}

const char *connection_verdict_advice(enum connection_verdict verdict)
{
    return connection_verdicts[verdict].advice;
}

bool connection_verdict_is_denial(enum connection_verdict verdict)
{
    return verdict >= CONNECTION_NOT_LISTED;
}

void connection_log_add(struct connection_log *connection_log, const char *host, uint16_t port,
                        enum connection_verdict verdict)
{
    bool denied = connection_verdict_is_denial(verdict);
    struct connection_log_list *list = denied ? &connection_log->denied : &connection_log->allowed;
    for (size_t i = 0; i < list->count; i++) {
        struct connection_log_entry *entry = &list->entries[i];
        if (entry->port == port && strcmp(entry->host, host) == 0 && (!denied || entry->verdict == verdict)) {
            entry->verdict = verdict == CONNECTION_ALLOWED ? entry->verdict : verdict;
            return;
        }
    }
    if (list->count == CONNECTION_LOG_ENTRIES_MAX) {
        list->omitted += list->omitted < UINT32_MAX && (denied || verdict == CONNECTION_ALLOWED);
        return;
    }
    struct connection_log_entry *entry = &list->entries[list->count];
    *entry = (struct connection_log_entry){.port = port, .verdict = verdict};
    snprintf(entry->host, sizeof(entry->host), "%s", host);
    list->count++;
}

/* A long path is cut at a slash, so that no secret is cut in two, which would hide it from the mask. */
static void copy_path(char *out, size_t size, const char *path)
{
    size_t length = strcspn(path, "?#");
    bool is_cut = length >= size;
    if (is_cut) {
        const char *slash = memrchr(path, '/', size - sizeof("..."));
        length = slash ? (size_t)(slash + 1 - path) : 0;
    }
    snprintf(out, size, "%.*s%s", (int)length, path, is_cut ? "..." : "");
}

void connection_log_add_request(struct connection_log *connection_log, const struct destination *server,
                                const char *method, const char *path, enum connection_verdict verdict)
{
    struct route_use use = {.server = {.port = server->port, .verdict = verdict}, .count = 1};
    snprintf(use.server.host, sizeof(use.server.host), "%s", HOST_TEXT(server));
    snprintf(use.method, sizeof(use.method), "%s", strlen(method) < sizeof(use.method) ? method : "...");
    copy_path(use.path, sizeof(use.path), path);
    for (size_t i = 0; i < connection_log->route_count; i++) {
        struct route_use *other = &connection_log->routes[i];
        if (other->server.port == use.server.port && other->server.verdict == use.server.verdict &&
            strcmp(other->server.host, use.server.host) == 0 && strcmp(other->method, use.method) == 0 &&
            strcmp(other->path, use.path) == 0) {
            other->count += other->count < UINT32_MAX;
            return;
        }
    }
    if (connection_log->route_count == CONNECTION_LOG_ENTRIES_MAX) {
        connection_log->routes_omitted += connection_log->routes_omitted < UINT32_MAX;
        return;
    }
    connection_log->routes[connection_log->route_count] = use;
    connection_log->route_count++;
}

static void clean_text(char *text, size_t size, const struct mask *mask)
{
    text[size - 1] = '\0';
    mask_in_place(mask, text, strlen(text));
}

static void clean_entry(struct connection_log_entry *entry, const struct mask *mask)
{
    entry->host[sizeof(entry->host) - 1] = '\0';
    entry->host[strspn(entry->host, "abcdefghijklmnopqrstuvwxyz0123456789.-_:")] = '\0';
    entry->verdict = entry->verdict < CONNECTION_END ? entry->verdict : CONNECTION_MALFORMED;
    mask_in_place(mask, entry->host, strlen(entry->host));
}

static void clean_list(struct connection_log_list *list, const struct mask *mask)
{
    list->count = MIN(list->count, CONNECTION_LOG_ENTRIES_MAX);
    for (size_t i = 0; i < list->count; i++)
        clean_entry(&list->entries[i], mask);
}

void connection_log_clean(struct connection_log *connection_log, const struct mask *mask)
{
    clean_list(&connection_log->allowed, mask);
    clean_list(&connection_log->denied, mask);
    connection_log->route_count = MIN(connection_log->route_count, CONNECTION_LOG_ENTRIES_MAX);
    for (size_t i = 0; i < connection_log->route_count; i++) {
        struct route_use *use = &connection_log->routes[i];
        clean_entry(&use->server, mask);
        clean_text(use->method, sizeof(use->method), mask);
        clean_text(use->path, sizeof(use->path), mask);
    }
}

static void write_list(struct json *json, const char *key, const char *omitted_key,
                       const struct connection_log_list *list)
{
    json_list(json, key);
    for (size_t i = 0; list && i < list->count; i++) {
        const struct connection_log_entry *entry = &list->entries[i];
        json_object(json, NULL);
        json_string(json, "host", entry->host);
        if (entry->port)
            json_integer(json, "port", entry->port);
        else
            json_null(json, "port");
        if (entry->verdict != CONNECTION_ALLOWED)
            json_string(json, connection_verdict_is_denial(entry->verdict) ? "reason" : "error",
                        connection_verdict_name(entry->verdict));
        json_object_end(json);
    }
    json_list_end(json);
    if (list && list->omitted)
        json_integer(json, omitted_key, list->omitted);
}

void connection_log_write(struct json *json, const struct connection_log *connection_log, bool broker_lost)
{
    json_object(json, "network");
    write_list(json, "allowed", "allowed_omitted", connection_log ? &connection_log->allowed : NULL);
    write_list(json, "denied", "denied_omitted", connection_log ? &connection_log->denied : NULL);
    if (broker_lost)
        json_bool(json, "broker_lost", true);
    json_object_end(json);
}

void connection_log_write_routes(struct json *json, const struct connection_log *connection_log)
{
    if (connection_log->route_count == 0)
        return;
    json_list(json, "routes");
    for (size_t i = 0; i < connection_log->route_count; i++) {
        const struct route_use *use = &connection_log->routes[i];
        json_object(json, NULL);
        json_string(json, "host", use->server.host);
        json_integer(json, "port", use->server.port);
        json_string(json, "method", use->method);
        json_string(json, "path", use->path);
        json_integer(json, "count", use->count);
        if (use->server.verdict != CONNECTION_ALLOWED)
            json_string(json, "reason", connection_verdict_name(use->server.verdict));
        json_object_end(json);
    }
    json_list_end(json);
    if (connection_log->routes_omitted)
        json_integer(json, "routes_omitted", connection_log->routes_omitted);
}
