#include "cmd/kube/cluster.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/files.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"
#include "runtime/base/yaml.h"
#include "runtime/policy/policy.h"

#define SERVICE_ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount"

enum { KUBECONFIG_BYTES_MAX = 16 << 20, VALUE_BYTES_MAX = 1 << 20 };

const char *cluster_path(struct arena *arena, const struct cluster *cluster, const char *path)
{
    return path[0] == '/' ? path : arena_format(arena, "%s/%s", cluster->directory, path);
}

/* Programs that write kubeconfigs leave empty strings for what is not set. */
static const char *text_of(const struct node *section, const char *key)
{
    const char *text = key ? node_text(section, key, "") : "";
    return *text ? text : NULL;
}

int cluster_read_value(struct arena *arena, const struct cluster *cluster, const struct node *section,
                       const char *data_key, const char *file_key, const char **value, struct error *err)
{
    AUTO_BUFFER struct buffer contents = {0};
    const char *data = text_of(section, data_key), *file = text_of(section, file_key);
    size_t length = 0;
    *value = NULL;
    if (data) {
        const char *bytes = base64_to_bytes(arena, data, strlen(data), &length);
        if (!bytes)
            return fail(err, ERROR_TIER_UNAVAILABLE, "the kubeconfig's %s is not base64", data_key);
        *value = arena_copy(arena, bytes, length);
    } else if (file) {
        if (read_file(AT_FDCWD, cluster_path(arena, cluster, file), VALUE_BYTES_MAX, &contents, err) < 0)
            return -1;
        *value = arena_string(arena, buffer_text(&contents));
    }
    return 0;
}

static int load_own_account(struct cluster *cluster, struct error *err)
{
    struct arena *arena = &cluster->arena;
    const char *host = getenv("KUBERNETES_SERVICE_HOST"), *port = getenv("KUBERNETES_SERVICE_PORT");
    if (!host || !port)
        return fail(err, ERROR_TIER_UNAVAILABLE, "runtier is not in a Pod; give the class a kubeconfig");
    cluster->server = strchr(host, ':') ? arena_format(arena, "https://[%s]:%s", host, port)
                                        : arena_format(arena, "https://%s:%s", host, port);
    cluster->directory = SERVICE_ACCOUNT;
    cluster->user = node_with(arena, NULL, "tokenFile", node_of_text(arena, "token"));
    const struct node *files = node_with(arena, NULL, "authority", node_of_text(arena, "ca.crt"));
    files = node_with(arena, files, "namespace", node_of_text(arena, "namespace"));
    if (cluster_read_value(arena, cluster, files, NULL, "authority", &cluster->authority, err) < 0 ||
        cluster_read_value(arena, cluster, files, NULL, "namespace", &cluster->namespace, err) < 0)
        return fail_within(err, "mount this Pod's service account, or give the class a kubeconfig");
    return 0;
}

/* Finds the `kind` of that name in the list whose key is the plural. */
static const struct node *find_entry(const struct node *root, const char *kind, const char *name, struct error *err)
{
    AUTO_FREE char *plural = xformat("%ss", kind);
    const struct node *list = node_get(root, plural);
    for (size_t i = 0; i < node_count(list); i++) {
        const struct node *entry = list->members[i].value;
        if (strcmp(node_text(entry, "name", ""), name) == 0 && node_get(entry, kind))
            return node_get(entry, kind);
    }
    error_set(err, ERROR_TIER_UNAVAILABLE, "it has no %s \"%.200s\"; check its current-context", kind, name);
    return NULL;
}

/* Ignoring any of these would make the Pods as someone else than the kubeconfig says. */
static int check_user(const struct node *user, struct error *err)
{
    for (const char *const *key = KEYS("auth-provider", "username", "as", "as-uid", "as-groups"); *key; key++)
        if (text_of(user, *key) || node_count(node_get(user, *key)))
            return fail(err, ERROR_TIER_UNAVAILABLE,
                        "runtier does not support a user with `%s`; use a token, a certificate or `exec`", *key);
    return 0;
}

static int read_context(struct cluster *cluster, const struct node *root, struct error *err)
{
    const struct node *context = find_entry(root, "context", node_text(root, "current-context", ""), err), *place;
    if (!context || !(place = find_entry(root, "cluster", node_text(context, "cluster", ""), err)) ||
        !(cluster->user = find_entry(root, "user", node_text(context, "user", ""), err)) ||
        check_user(cluster->user, err) < 0)
        return -1;
    char *server = arena_string(&cluster->arena, node_text(place, "server", ""));
    if (!starts_with(server, "https://"))
        return fail(err, ERROR_TIER_UNAVAILABLE, "its server \"%.200s\" is not https, and jobs' secrets go there",
                    server);
    if (ends_with(server, "/"))
        server[strlen(server) - 1] = '\0';
    cluster->server = server;
    cluster->server_name = text_of(place, "tls-server-name");
    cluster->proxy = text_of(place, "proxy-url");
    cluster->skips_verification = node_is_true(node_get(place, "insecure-skip-tls-verify"));
    cluster->namespace = text_of(context, "namespace") ? text_of(context, "namespace") : "default";
    return cluster_read_value(&cluster->arena, cluster, place, "certificate-authority-data", "certificate-authority",
                              &cluster->authority, err);
}

static int load_kubeconfig(struct cluster *cluster, const char *path, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    const struct node *root = NULL;
    unsigned line = 0;
    const char *slash = strrchr(path, '/');
    cluster->directory = slash ? arena_copy(&cluster->arena, path, (size_t)(slash - path)) : ".";
    if (read_file(AT_FDCWD, path, KUBECONFIG_BYTES_MAX, &text, err) < 0)
        return -1;
    if (json_parse(&cluster->arena, &text, &root, err) < 0 && yaml_parse(&cluster->arena, &text, &root, &line, err) < 0)
        return fail_within(err, "%.300s, line %u", path, line);
    return read_context(cluster, root, err) < 0 ? fail_within(err, "the kubeconfig %.300s", path) : 0;
}

int cluster_load(struct cluster *cluster, const char *kubeconfig, const char *namespace, struct error *err)
{
    *cluster = (struct cluster){0};
    if (kubeconfig ? load_kubeconfig(cluster, kubeconfig, err) < 0 : load_own_account(cluster, err) < 0)
        return -1;
    if (namespace)
        cluster->namespace = namespace;
    if (!is_kubernetes_name(cluster->namespace, false))
        return fail(err, ERROR_TIER_UNAVAILABLE, "\"%.100s\" is not a namespace's name; set the class's namespace",
                    cluster->namespace);
    return 0;
}
