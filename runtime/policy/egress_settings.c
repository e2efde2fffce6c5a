#include "runtime/policy/egress_settings.h"

#include <ctype.h>
#include <string.h>

#include "runtime/base/http.h"
#include "runtime/base/text.h"
#include "runtime/policy/route_rules.h"

enum { ROUTE_LIST_MAX = 1000 };

bool is_header_text(const char *text)
{
    while (*text >= ' ' && *text <= '~')
        text++;
    return !*text;
}

/* An error never quotes the URL, since a mistaken one may hold a password. */
static int read_url(const struct field *field, const char *scheme, uint16_t port, struct url *url, struct error *err)
{
    struct arena *arena = field->document->arena;
    if (field_name(field, &url->text, err) < 0)
        return -1;
    if (!url->text)
        return 0;
    const char *authority = starts_with(url->text, scheme) ? url->text + strlen(scheme) : "";
    size_t length = strcspn(authority, "/"), path_length = strlen(authority + length);
    while (path_length && authority[length + path_length - 1] == '/')
        path_length--;
    url->path = arena_copy(arena, authority + length, path_length);
    if (!destination_of_authority(arena, arena_copy(arena, authority, length), port, &url->server) ||
        strchr(url->path, '?') || (*url->path && !route_path_is_plain(url->path)))
        return field_fail(field, err, "write it as %sHOST[:PORT][/PATH], with no user, password or query", scheme);
    return 0;
}

static int read_restriction(const struct field *field, struct names *names, struct error *err)
{
    if (field_strings(field, ROUTE_LIST_MAX, names, err) < 0)
        return -1;
    if (field_present(field) && names->count == 0)
        return field_fail(field, err, "an empty list would allow nothing; leave it out to allow all");
    return 0;
}

int route_read(const struct field *map, struct route *route, struct error *err)
{
    struct field methods = field_get(map, "methods"), paths = field_get(map, "paths");
    bool is_plain = starts_with(node_text(map->node, "url", ""), "http://");
    *route = (struct route){.header = "Authorization", .prefix = "", .is_plain = is_plain};
    if (field_map(map, KEYS("url", "header", "prefix", "env", "methods", "paths", "ca_file"), err) < 0 ||
        field_require(MEMBER(map, "url"), err) < 0 ||
        read_url(MEMBER(map, "url"), is_plain ? "http://" : "https://", is_plain ? 80 : 443, &route->url, err) < 0 ||
        field_name(MEMBER(map, "header"), &route->header, err) < 0 ||
        field_string(MEMBER(map, "prefix"), &route->prefix, err) < 0 ||
        read_restriction(&methods, &route->methods, err) < 0 || read_restriction(&paths, &route->paths, err) < 0)
        return -1;
    if (!http_is_token(route->header) || route_drops_header(route->header))
        return field_fail(MEMBER(map, "header"), err, "name a header such as Authorization or X-Api-Key");
    if (!is_header_text(route->prefix))
        return field_fail(MEMBER(map, "prefix"), err, "it must be one line of printable ASCII");
    for (size_t i = 0; i < route->methods.count; i++) {
        char *method = arena_string(map->document->arena, route->methods.items[i]);
        for (char *letter = method; *letter; letter++)
            *letter = (char)toupper((unsigned char)*letter);
        if (!http_is_token(route->methods.items[i] = method))
            return field_fail(&methods, err, "\"%.100s\" is not a method, such as GET", method);
    }
    for (size_t i = 0; i < route->paths.count; i++)
        if (!route_path_is_plain(route->paths.items[i]) || strpbrk(route->paths.items[i], "?*"))
            return field_fail(&paths, err, "\"%.200s\" is not a plain prefix, such as /v1/invoices",
                              route->paths.items[i]);
    return 0;
}

static int read_hosts(const struct field *section, struct egress_settings *settings, struct error *err)
{
    struct arena *arena = section->document->arena;
    if (field_map(section, NULL, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(section); i++) {
        struct field entry = field_at(section, i);
        struct pinned_host *host = ARENA_PUSH(arena, settings->hosts, settings->host_count);
        const char *address = "";
        if (field_string(&entry, &address, err) < 0)
            return -1;
        if (!is_host_name(entry.key) || !destination_of_authority(arena, entry.key, 1, &host->name))
            return field_fail(&entry, err, "this is not a host name");
        if (!destination_of_authority(arena, strchr(address, ':') ? arena_format(arena, "[%s]", address) : address, 1,
                                      &host->address) ||
            host->address.kind != DESTINATION_RANGE)
            return field_fail(&entry, err, "\"%.100s\" is not an IP address", address);
    }
    return 0;
}

int egress_settings_read(const struct field *hosts, const struct field *egress, struct egress_settings *settings,
                         struct error *err)
{
    struct field connections = field_get(egress, "max_connections");
    *settings = (struct egress_settings){.max_connections = CONNECTIONS_DEFAULT};
    if (read_hosts(hosts, settings, err) < 0 ||
        field_map(egress, KEYS("proxy", "proxy_credentials", "direct", "max_connections"), err) < 0 ||
        read_url(MEMBER(egress, "proxy"), "http://", 80, &settings->proxy, err) < 0 ||
        destinations_read(MEMBER(egress, "direct"), &settings->direct, err) < 0 ||
        field_unsigned(&connections, CONNECTIONS_MAX, &settings->max_connections, err) < 0)
        return -1;
    if (settings->max_connections == 0)
        return field_fail(&connections, err, "it must be at least 1");
    if (!settings->proxy.text && (settings->direct.count || field_present(MEMBER(egress, "proxy_credentials"))))
        return field_fail(egress, err, "direct and proxy_credentials need a proxy; add one, or remove them");
    return 0;
}
