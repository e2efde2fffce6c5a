/* The sections about what lies outside a sandbox: `secrets`, `hosts`, `audit`, `callers` and `oci`. */
#include <arpa/inet.h>
#include <string.h>

#include "runtime/policy/policy_sections.h"

/* A map whose values are all strings. */
static int check_text_map(const struct field *map, const char *const *keys, struct error *err)
{
    if (field_map(map, keys, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(map); i++) {
        struct field member = field_at(map, i);
        const char *text;
        if (field_string(&member, &text, err) < 0)
            return -1;
    }
    return 0;
}

static int require_one_of(const struct field *map, const char *first, const char *second, struct error *err)
{
    if (field_present(MEMBER(map, first)) == field_present(MEMBER(map, second)))
        return field_fail(map, err, "give exactly one of %s and %s", first, second);
    return 0;
}

static int read_secret(const struct policy *policy, const struct field *entry, struct secret *secret, struct error *err)
{
    struct field route = field_get(entry, "route");
    struct field variable = field_get(field_present(&route) ? &route : entry, "env");
    const char *source_variable;
    secret->name = entry->key;
    if (field_map(entry, KEYS("file", "from_env", "env", "route"), err) < 0 ||
        require_one_of(entry, "file", "from_env", err) < 0 || require_one_of(entry, "env", "route", err) < 0 ||
        read_host_path(policy, MEMBER(entry, "file"), &secret->file, err) < 0 ||
        field_name(MEMBER(entry, "from_env"), &source_variable, err) < 0 ||
        check_text_map(&route, KEYS("url", "header", "prefix", "env"), err) < 0 ||
        (field_present(&route) && field_require(MEMBER(&route, "url"), err) < 0) || field_require(&variable, err) < 0)
        return -1;
    return field_name(&variable, &secret->variable, err);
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

static int check_hosts(const struct field *section, struct error *err)
{
    if (check_text_map(section, NULL, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(section); i++) {
        struct field entry = field_at(section, i);
        struct in6_addr address;
        if (!is_host_name(entry.key))
            return field_fail(&entry, err, "this is not a host name");
        if (inet_pton(AF_INET, entry.node->text, &address) != 1 && inet_pton(AF_INET6, entry.node->text, &address) != 1)
            return field_fail(&entry, err, "\"%.100s\" is not an IP address", entry.node->text);
    }
    return 0;
}

/* true for the usual socket, or the path of another. */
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
    if (read_secrets(policy, MEMBER(root, "secrets"), err) < 0 || check_hosts(MEMBER(root, "hosts"), err) < 0 ||
        field_map(&audit, KEYS("syslog", "journald"), err) < 0 ||
        read_log_socket(policy, MEMBER(&audit, "syslog"), "/dev/log", &policy->syslog_socket, err) < 0)
        return -1;
    return read_log_socket(policy, MEMBER(&audit, "journald"), "/run/systemd/journal/socket", &policy->journald_socket,
                           err);
}

static int check_caller(const struct policy *policy, const struct field *entry, struct error *err)
{
    struct names roles = {0};
    const char *text;
    uint64_t uid;
    if (field_map(entry, KEYS("name", "uid", "token_sha256", "roles"), err) < 0 ||
        field_require(MEMBER(entry, "name"), err) < 0 || field_name(MEMBER(entry, "name"), &text, err) < 0 ||
        require_one_of(entry, "uid", "token_sha256", err) < 0 ||
        field_unsigned(MEMBER(entry, "uid"), UINT32_MAX - 1, &uid, err) < 0 ||
        field_name(MEMBER(entry, "token_sha256"), &text, err) < 0)
        return -1;
    return read_known_names(MEMBER(entry, "roles"), "role", &policy->role_names, &roles, err);
}

static int check_oci_rule(const struct policy *policy, const struct field *entry, struct error *err)
{
    size_t role;
    if (field_map(entry, KEYS("match", "role"), err) < 0 || field_require(MEMBER(entry, "match"), err) < 0 ||
        field_map(MEMBER(entry, "match"), KEYS("namespace", "image", "annotation"), err) < 0 ||
        field_require(MEMBER(entry, "role"), err) < 0)
        return -1;
    return field_choice(MEMBER(entry, "role"), "role", &policy->role_names, &role, err);
}

static int check_each(struct policy *policy, const struct field *list,
                      int (*check)(const struct policy *, const struct field *, struct error *), struct error *err)
{
    if (field_list(list, SECTION_ENTRIES_MAX, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(list); i++) {
        struct field entry = field_at(list, i);
        if (check(policy, &entry, err) < 0)
            return -1;
    }
    warn_unsupported(policy, list, "it has no effect");
    return 0;
}

int read_entrances(struct policy *policy, const struct field *root, struct error *err)
{
    if (check_each(policy, MEMBER(root, "callers"), check_caller, err) < 0)
        return -1;
    return check_each(policy, MEMBER(root, "oci"), check_oci_rule, err);
}
