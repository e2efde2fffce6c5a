#include "runtime/egress/broker_config.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/version.h"

enum { AUTHORITIES_BYTES_MAX = 4 << 20 };

/* The file is read here, as the broker's user may not be able to. */
static int write_route(struct json *json, const struct policy *policy, const struct secret_value *item,
                       struct error *err)
{
    const struct secret *secret = item->secret;
    const char *ca_file = secret->route->ca_file ? secret->route->ca_file : getenv("SSL_CERT_FILE");
    AUTO_BUFFER struct buffer authorities = {0};
    if (ca_file && *ca_file && read_file(AT_FDCWD, ca_file, AUTHORITIES_BYTES_MAX, &authorities, err) < 0)
        return fail_within(err, "%s of the secret %s", secret->route->ca_file ? "route.ca_file" : "SSL_CERT_FILE",
                           secret->name);
    json_object(json, NULL);
    json_node(json, "route", node_get(node_get(node_get(policy->tree, "secrets"), secret->name), "route"));
    json_string(json, "value", item->value);
    if (ca_file && *ca_file)
        json_bytes(json, "authorities", buffer_text(&authorities), authorities.length);
    json_object_end(json);
    return 0;
}

static void write_files(struct json *json, const struct broker_files *files)
{
    json_integer(json, "control", files->control);
    json_integer(json, "frames", files->frames);
    json_integer(json, "connection_log", files->connection_log);
    if (files->gateway.watcher >= 0)
        json_integer(json, "watcher", files->gateway.watcher);
    json_list(json, "listeners");
    for (size_t i = 0; i < files->gateway.listener_count; i++)
        json_integer(json, NULL, files->gateway.listeners[i]);
    json_list_end(json);
}

int broker_config_write(struct buffer *out, const struct sandbox_plan *plan, const struct secrets *secrets,
                        uint32_t user, const struct broker_files *files, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names network = destinations_as_names(&arena, &plan->network);
    struct names role_network = destinations_as_names(&arena, &plan->role->network);
    struct json json = json_to_buffer(out, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "version", RUNTIER_VERSION);
    if (files) {
        json_integer(&json, "user", user);
        write_files(&json, files);
    }
    json_strings(&json, "network", &network);
    json_strings(&json, "role_network", &role_network);
    for (const char *const *section = KEYS("hosts", "egress"); *section; section++)
        if (node_get(plan->policy->tree, *section))
            json_node(&json, *section, node_get(plan->policy->tree, *section));
    json_string(&json, "proxy_credentials", secrets->proxy_credentials);
    json_list(&json, "routes");
    int outcome = 0;
    for (size_t i = 0; i < secrets->count && outcome == 0; i++)
        if (secrets->items[i].secret->route)
            outcome = write_route(&json, plan->policy, &secrets->items[i], err);
    json_list_end(&json);
    json_object_end(&json);
    json_finish(&json);
    return outcome;
}

static int read_descriptor(const struct field *field, int *fd, struct error *err)
{
    uint64_t number = 0;
    if (field_unsigned(field, INT_MAX, &number, err) < 0)
        return -1;
    *fd = field_present(field) ? (int)number : -1;
    return 0;
}

static int read_files(const struct field *root, struct broker_files *files, struct error *err)
{
    struct field listeners = field_get(root, "listeners");
    struct gateway *gateway = &files->gateway;
    for (size_t i = 0; i < field_count(&listeners); i++) {
        struct field item = field_at(&listeners, i);
        if (read_descriptor(&item, ARENA_PUSH(root->document->arena, gateway->listeners, gateway->listener_count),
                            err) < 0)
            return -1;
    }
    if (read_descriptor(MEMBER(root, "control"), &files->control, err) < 0 ||
        read_descriptor(MEMBER(root, "frames"), &files->frames, err) < 0 ||
        read_descriptor(MEMBER(root, "connection_log"), &files->connection_log, err) < 0)
        return -1;
    return read_descriptor(MEMBER(root, "watcher"), &gateway->watcher, err);
}

int broker_config_read(struct broker_config *config, struct buffer *text, struct error *err)
{
    const struct node *tree;
    *config = (struct broker_config){.files = {-1, -1, -1, GATEWAY_CLOSED}};
    if (json_parse(&config->arena, text, &tree, err) < 0)
        return -1;
    const struct document document = {
        .name = "the broker's configuration", .code = ERROR_SYSTEM, .arena = &config->arena};
    struct field root = field_root(&document, tree), routes = field_get(&root, "routes");
    if (read_files(&root, &config->files, err) < 0)
        return -1;
    if (strcmp(node_text(tree, "version", ""), RUNTIER_VERSION) != 0)
        return fail(err, ERROR_SYSTEM, "runtier-egress is from another version; install runtier again");
    for (size_t i = 0; i < field_count(&routes); i++) {
        struct field item = field_at(&routes, i);
        struct broker_route *route = ARENA_PUSH(&config->arena, config->routes, config->route_count);
        if (route_read(MEMBER(&item, "route"), &route->route, err) < 0 ||
            field_name(MEMBER(&item, "value"), &route->value, err) < 0 ||
            field_bytes(MEMBER(&item, "authorities"), &route->authorities.data, &route->authorities.length, err) < 0)
            return -1;
    }
    if (field_unsigned(MEMBER(&root, "user"), INT32_MAX, &config->user, err) < 0 ||
        destinations_read(MEMBER(&root, "network"), &config->network, err) < 0 ||
        destinations_read(MEMBER(&root, "role_network"), &config->role_network, err) < 0 ||
        field_name(MEMBER(&root, "proxy_credentials"), &config->proxy_credentials, err) < 0)
        return -1;
    return egress_settings_read(MEMBER(&root, "hosts"), MEMBER(&root, "egress"), &config->settings, err);
}

static bool are_within(const struct destinations *wanted, const struct destinations *allowed)
{
    for (size_t i = 0; i < wanted->count; i++)
        if (!destination_is_within(&wanted->items[i], allowed))
            return false;
    return true;
}

static bool has_pin(const struct egress_settings *settings, const struct pinned_host *pin)
{
    for (size_t i = 0; i < settings->host_count; i++)
        if (strcmp(settings->hosts[i].name.name, pin->name.name) == 0)
            return memcmp(settings->hosts[i].address.address, pin->address.address, sizeof(pin->address.address)) == 0;
    return false;
}

bool broker_config_keeps_connections(const struct broker_config *old, const struct broker_config *new)
{
    const struct egress_settings *was = &old->settings, *is = &new->settings;
    for (size_t i = 0; i < was->host_count; i++)
        if (!has_pin(is, &was->hosts[i]))
            return false;
    return strcmp(was->proxy.text ? was->proxy.text : "", is->proxy.text ? is->proxy.text : "") == 0 &&
           are_within(&was->direct, &is->direct) && are_within(&old->role_network, &new->role_network);
}

void gateway_close(struct gateway *gateway)
{
    close_fd(&gateway->sandbox_namespace);
    close_fd(&gateway->watcher);
    for (size_t i = 0; i < gateway->listener_count; i++)
        close(gateway->listeners[i]);
    free(gateway->listeners);
    *gateway = GATEWAY_CLOSED;
}
