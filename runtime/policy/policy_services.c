/* The sections about what lies outside a sandbox: `secrets`, `hosts`, `egress`, `audit`, `callers` and `oci`. */
#include <string.h>

#include "runtime/policy/policy_sections.h"

int require_one_of(const struct field *map, const char *first, const char *second, struct error *err)
{
    if (field_present(MEMBER(map, first)) == field_present(MEMBER(map, second)))
        return field_fail(map, err, "give exactly one of %s and %s", first, second);
    return 0;
}

static int read_source(const struct policy *policy, const struct field *map, struct secret_source *source,
                       struct error *err)
{
    if (require_one_of(map, "file", "from_env", err) < 0 ||
        read_host_path(policy, MEMBER(map, "file"), &source->file, err) < 0)
        return -1;
    return field_name(MEMBER(map, "from_env"), &source->variable, err);
}

static int read_secret(struct policy *policy, const struct field *entry, struct secret *secret, struct error *err)
{
    struct field route = field_get(entry, "route");
    struct field variable = field_get(field_present(&route) ? &route : entry, "env");
    secret->name = entry->key;
    secret->is_masked = true;
    if (field_map(entry, KEYS("file", "from_env", "env", "route", "mask"), err) < 0 ||
        read_source(policy, entry, &secret->source, err) < 0 || require_one_of(entry, "env", "route", err) < 0 ||
        field_bool(MEMBER(entry, "mask"), &secret->is_masked, err) < 0)
        return -1;
    if (field_present(&route) && !secret->is_masked)
        return field_fail(MEMBER(entry, "mask"), err,
                          "a route's value is always masked in its replies, or the job could read it; remove this");
    if (field_present(&route)) {
        struct route *read = arena_alloc(&policy->arena, 1, sizeof(*read));
        secret->route = read;
        if (route_read(&route, read, err) < 0 ||
            read_host_path(policy, MEMBER(&route, "ca_file"), &read->ca_file, err) < 0)
            return -1;
    }
    if (field_require(&variable, err) < 0 || field_name(&variable, &secret->variable, err) < 0)
        return -1;
    return variables_add(&(struct variables){0}, &variable, secret->variable, "", err);
}

static int read_secrets(struct policy *policy, const struct field *section, struct error *err)
{
    if (read_named_entries(section, &policy->secret_names, err) < 0)
        return -1;
    policy->secrets = arena_alloc(&policy->arena, policy->secret_names.count, sizeof(*policy->secrets));
    for (size_t i = 0; i < policy->secret_names.count; i++) {
        struct field entry = field_at(section, i);
        if (read_secret(policy, &entry, &policy->secrets[i], err) < 0)
            return -1;
    }
    return 0;
}

const struct secret *policy_find_secret(const struct policy *policy, const char *name)
{
    return &policy->secrets[names_find(&policy->secret_names, name)];
}

static int read_egress(struct policy *policy, const struct field *root, struct error *err)
{
    struct field egress = field_get(root, "egress"), credentials = field_get(&egress, "proxy_credentials");
    if (egress_settings_read(MEMBER(root, "hosts"), &egress, &policy->egress, err) < 0 ||
        field_map(&credentials, KEYS("file", "from_env"), err) < 0)
        return -1;
    return field_present(&credentials) ? read_source(policy, &credentials, &policy->egress.proxy_credentials, err) : 0;
}

static bool is_pinned(const struct egress_settings *egress, const char *name)
{
    for (size_t i = 0; i < egress->host_count; i++)
        if (strcmp(egress->hosts[i].name.name, name) == 0)
            return true;
    return false;
}

/* Without TLS nothing proves who the server is, so neither DNS nor a proxy may decide where the secret goes. */
static int check_plain_route(const struct egress_settings *egress, const struct field *field, const struct route *route,
                             struct error *err)
{
    const struct destination *server = &route->url.server;
    if (route->ca_file)
        return field_fail(MEMBER(field, "ca_file"), err, "an http:// route has no certificate; use https://");
    if (server->kind == DESTINATION_NAME && !is_pinned(egress, server->name))
        return field_fail(MEMBER(field, "url"), err,
                          "with http://, DNS would decide who gets the secret; give %.200s an address in hosts, or use "
                          "https://",
                          server->name);
    if (server->kind != DESTINATION_NAME && egress->proxy.text && !destination_is_within(server, &egress->direct))
        return field_fail(MEMBER(field, "url"), err,
                          "with http://, the proxy would see the secret; add the address to egress.direct, or use "
                          "https://");
    return 0;
}

static int check_plain_routes(const struct policy *policy, const struct field *section, struct error *err)
{
    for (size_t i = 0; i < policy->secret_names.count; i++) {
        const struct route *route = policy->secrets[i].route;
        struct field entry = field_at(section, i);
        if (route && route->is_plain && check_plain_route(&policy->egress, MEMBER(&entry, "route"), route, err) < 0)
            return -1;
    }
    return 0;
}

/* The value is true for the usual socket, or the path of another. */
static int read_log_socket(const struct policy *policy, const struct field *field, const char *usual, const char **path,
                           struct error *err)
{
    bool enabled = false;
    if (field_is(field, NODE_STRING) && strchr(field->node->text, '/'))
        return read_host_path(policy, field, path, err);
    if (field_bool(field, &enabled, err) < 0)
        return -1;
    *path = enabled ? usual : NULL;
    return 0;
}

int read_services(struct policy *policy, const struct field *root, struct error *err)
{
    struct field audit = field_get(root, "audit");
    if (read_secrets(policy, MEMBER(root, "secrets"), err) < 0 || read_egress(policy, root, err) < 0 ||
        check_plain_routes(policy, MEMBER(root, "secrets"), err) < 0 ||
        field_map(&audit, KEYS("syslog", "journald", "rotate_at"), err) < 0 ||
        limit_read(MEMBER(&audit, "rotate_at"), LIMIT_DISK, &policy->audit.file_bytes, err) < 0 ||
        read_log_socket(policy, MEMBER(&audit, "syslog"), "/dev/log", &policy->audit.syslog_socket, err) < 0)
        return -1;
    return read_log_socket(policy, MEMBER(&audit, "journald"), "/run/systemd/journal/socket",
                           &policy->audit.journald_socket, err);
}

int read_server_and_oci(struct policy *policy, const struct field *root, struct error *err)
{
    if (read_server(policy, root, err) < 0)
        return -1;
    return read_oci_rules(policy, MEMBER(root, "oci"), err);
}
