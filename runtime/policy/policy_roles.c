/* The sections `roles` and `escalate`. */
#include <string.h>

#include "runtime/base/path.h"
#include "runtime/policy/plan.h"
#include "runtime/policy/policy_sections.h"
#include "runtime/wire/layout.h"

enum { MOUNTS_MAX = 64, APPROVAL_TIMEOUT_MS = 5 * 60 * 1000 };

const char *const role_user_names[] = {SANDBOX_USER, "image", "root", NULL};

static int check_mount_point(const struct field *field, const char *path, const struct host_mounts *earlier,
                             struct error *err)
{
    static const char *const reserved[] = {
        SANDBOX_WORKSPACE, SANDBOX_HOME, SANDBOX_PRIVATE, "/tmp", "/var/tmp", "/var/run", "/dev",
        "/proc",           "/sys",       "/usr",          "/bin", "/sbin",    "/lib",     "/lib64",
        "/etc/passwd"};
    if (path[0] != '/' || path_has_dot_dot(path) || strlen(path) > WORKSPACE_PATH_MAX)
        return field_fail(field, err, "\"%.200s\" is not a plain absolute path, such as /data", path);
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (path_is_within(path, reserved[i]) || path_is_within(reserved[i], path))
            return field_fail(field, err, "%.200s overlaps the sandbox's own %s; choose a path such as /data", path,
                              reserved[i]);
    for (size_t i = 0; i < earlier->count; i++)
        if (path_is_within(path, earlier->items[i].path) || path_is_within(earlier->items[i].path, path))
            return field_fail(field, err, "%.200s overlaps the mount at %.200s", path, earlier->items[i].path);
    return 0;
}

static int read_mounts(struct policy *policy, const struct field *list, struct host_mounts *mounts, struct error *err)
{
    if (field_list(list, MOUNTS_MAX, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(list); i++) {
        struct field entry = field_at(list, i), source = field_get(&entry, "source"), path = field_get(&entry, "path");
        struct host_mount mount = {.path = ""};
        if (field_map(&entry, KEYS("source", "path"), err) < 0 || field_require(&source, err) < 0 ||
            field_require(&path, err) < 0 || read_host_path(policy, &source, &mount.source, err) < 0 ||
            field_name(&path, &mount.path, err) < 0)
            return -1;
        mount.path = path_clean(&policy->arena, mount.path);
        if (check_mount_point(&path, mount.path, mounts, err) < 0)
            return -1;
        *ARENA_PUSH(&policy->arena, mounts->items, mounts->count) = mount;
    }
    return 0;
}

static int read_approval(const struct policy *policy, const struct field *field, struct role *role, struct error *err)
{
    struct names *command = &role->approval.command, modes = names_of(KEYS("terminal"));
    struct field words = field_get(field, "command");
    size_t mode;
    role->needs_approval = field_present(field);
    role->approval.timeout_ms = APPROVAL_TIMEOUT_MS;
    if (!field_is(field, NODE_MAP))
        return field_choice(field, "kind of approval", &modes, &mode, err);
    if (field_map(field, KEYS("command", "timeout"), err) < 0 || field_require(&words, err) < 0 ||
        read_one_or_more(&words, command, err) < 0)
        return -1;
    /* A bare name is looked for in PATH. */
    struct field program = field_is(&words, NODE_LIST) ? field_at(&words, 0) : words;
    if (strchr(command->items[0], '/') && read_host_path(policy, &program, &command->items[0], err) < 0)
        return -1;
    return limit_read(MEMBER(field, "timeout"), LIMIT_TIMEOUT, &role->approval.timeout_ms, err);
}

static int check_secrets(const struct policy *policy, const struct field *field, const struct role *role,
                         struct error *err)
{
    size_t routes = 0;
    for (size_t i = 0; i < role->secrets.count; i++) {
        const struct secret *secret = policy_find_secret(policy, role->secrets.items[i]);
        routes += secret->route != NULL;
        for (size_t j = 0; j < role->env.count; j++)
            if (strcmp(role->env.items[j].name, secret->variable) == 0)
                return field_fail(field, err, "%s and the role's env both set %s; change one", secret->name,
                                  secret->variable);
        for (size_t j = 0; j < i; j++) {
            const struct secret *other = policy_find_secret(policy, role->secrets.items[j]);
            if (other != secret && strcmp(other->variable, secret->variable) == 0)
                return field_fail(field, err, "%s and %s both set %s; change one's env", other->name, secret->name,
                                  secret->variable);
        }
    }
    if (routes > ROUTES_MAX)
        return field_fail(field, err, "a role can have at most %d routes", ROUTES_MAX);
    if (routes && role_seccomp_settings(policy, role)->seccomp.base == SECCOMP_BASE_STRICT)
        return field_fail(field, err, "a route needs an internet socket, which the strict filter forbids");
    return 0;
}

int read_language_name(const struct policy *policy, const struct field *where, const char **name, struct error *err)
{
    const struct language *language = policy_find_language(policy, *name);
    if (!language) {
        struct names known = policy_language_names(where->document->arena, policy);
        return field_fail(where, err, "unknown language \"%.100s\"; %s", *name, SUGGEST(*name, &known));
    }
    *name = language->name;
    return 0;
}

static int read_keep(const struct field *field, struct role *role, struct error *err)
{
    struct names kept = {0}, known = names_of(KEYS("code", "output"));
    if (read_known_names(field, "thing to keep", &known, &kept, err) < 0)
        return -1;
    role->keep_code = names_contain(&kept, "code");
    role->keep_output = names_contain(&kept, "output");
    return 0;
}

static int read_ports(struct policy *policy, const struct field *list, struct port_rule *ports, struct error *err)
{
    if (field_list(list, LIST_ENTRIES_MAX, err) < 0)
        return -1;
    ports->is_limited = field_present(list);
    for (size_t i = 0; i < field_count(list); i++) {
        struct field entry = field_at(list, i);
        uint64_t port = 0;
        if (field_unsigned(&entry, UINT16_MAX, &port, err) < 0 || port == 0)
            return field_fail(&entry, err, "a port is a number from 1 to %d", UINT16_MAX);
        *ARENA_PUSH(&policy->arena, ports->items, ports->count) = (unsigned)port;
    }
    return 0;
}

int role_check_port(const struct role *role, unsigned port, struct error *err)
{
    bool is_allowed = !role->ports.is_limited;
    for (size_t i = 0; i < role->ports.count; i++)
        is_allowed |= role->ports.items[i] == port;
    if (is_allowed)
        return 0;
    return fail(err, ERROR_PORT_DENIED, "roles.%s.ports does not list %u; use a port that it lists, or add this one",
                role->name, port);
}

static int check_image_entries(const struct field *field, const char *const *entries, size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (image_entry_fault(entries[i]))
            return field_fail(field, err, "\"%.400s\" can match no image: %s", entries[i],
                              image_entry_fault(entries[i]));
    return 0;
}

static int read_images(const struct field *entry, struct role *role, struct error *err)
{
    struct field image = field_get(entry, "image"), images = field_get(entry, "images");
    if (field_name(&image, &role->image, err) < 0 || check_image_entries(&image, &role->image, 1, err) < 0 ||
        field_strings(&images, LIST_ENTRIES_MAX, &role->images, err) < 0 ||
        check_image_entries(&images, role->images.items, role->images.count, err) < 0 ||
        field_bool(MEMBER(entry, "writable_root"), &role->writable_root, err) < 0)
        return -1;
    if (strpbrk(role->image, "*?["))
        return field_fail(&image, err, "the default is one image; put patterns in `images`");
    if (role->writable_root && !role->images.count && strcmp(role->image, HOST_IMAGE) == 0)
        return field_fail(MEMBER(entry, "writable_root"), err,
                          "the image \"" HOST_IMAGE "\" is always read-only; give the role an `image` from the store");
    return 0;
}

static int read_user(const struct field *field, struct role *role, struct error *err)
{
    const struct names choices = names_of(role_user_names);
    const char *name = SANDBOX_USER;
    if (field_name(field, &name, err) < 0)
        return -1;
    long index = names_find(&choices, name);
    if (index < 0)
        return field_fail(field, err, "unknown value \"%.100s\"; %s", name, SUGGEST(name, &choices));
    role->user = (enum role_user)index;
    return 0;
}

static int read_workspace(const struct field *field, struct role *role, struct error *err)
{
    const struct names places = names_of(KEYS("disk", "memory"));
    size_t place = 0;
    if (field_choice(field, "place for a session's files", &places, &place, err) < 0)
        return -1;
    role->workspace_in_memory = place == 1;
    return 0;
}

static int check_role(struct policy *policy, const struct field *entry, const struct role *role, struct error *err)
{
    if (check_defaults_fit(entry, LEVELS(&role->settings, &role->tier->settings, &policy->settings, &policy->built_in),
                           err) < 0)
        return -1;
    const struct settings *filtered = role_seccomp_settings(policy, role);
    if (role->network.count && filtered->seccomp.base == SECCOMP_BASE_STRICT)
        return field_fail(MEMBER(entry, "network"), err,
                          "%sseccomp is strict, which forbids internet sockets; remove one of the two",
                          filtered->place);
    if (check_secrets(policy, MEMBER(entry, "secrets"), role, err) < 0)
        return -1;

    return 0;
}

static int read_role(struct policy *policy, const struct field *entry, struct role *role, struct error *err)
{
    *role = (struct role){.name = entry->key, .image = HOST_IMAGE, .shared_batches = true};
    if (read_label(entry, entry->key, err) < 0 ||
        field_map(entry,
                  KEYS("description", "env", "tier", "limits", "max_limits", "seccomp", "image", "images", "mounts",
                       "network", "secrets", "ports", "approval", "pool", "keep", "writable_root", "user", "workspace",
                       "shared_batches"),
                  err) < 0 ||
        read_description(MEMBER(entry, "description"), &role->description, err) < 0 ||
        variables_read(MEMBER(entry, "env"), &role->env, err) < 0 ||
        read_tier_name(policy, MEMBER(entry, "tier"), &role->tier, err) < 0 ||
        read_settings(policy, entry, arena_format(&policy->arena, "roles.%s.", role->name), &role->settings, err) < 0 ||
        read_images(entry, role, err) < 0 || read_user(MEMBER(entry, "user"), role, err) < 0 ||
        read_mounts(policy, MEMBER(entry, "mounts"), &role->mounts, err) < 0 ||
        destinations_read(MEMBER(entry, "network"), &role->network, err) < 0 ||
        read_known_names(MEMBER(entry, "secrets"), "secret", &policy->secret_names, &role->secrets, err) < 0 ||
        read_ports(policy, MEMBER(entry, "ports"), &role->ports, err) < 0 ||
        read_approval(policy, MEMBER(entry, "approval"), role, err) < 0 ||
        read_pool(policy, MEMBER(entry, "pool"), &role->pool, err) < 0 ||
        field_bool(MEMBER(entry, "shared_batches"), &role->shared_batches, err) < 0 ||
        read_workspace(MEMBER(entry, "workspace"), role, err) < 0 || read_keep(MEMBER(entry, "keep"), role, err) < 0)
        return -1;
    return check_role(policy, entry, role, err);
}

int read_roles(struct policy *policy, const struct field *section, struct error *err)
{
    if (read_named_entries(section, &policy->role_names, err) < 0)
        return -1;
    policy->roles = arena_alloc(&policy->arena, policy->role_names.count, sizeof(*policy->roles));
    for (size_t i = 0; i < policy->role_names.count; i++) {
        struct field entry = field_at(section, i);
        if (read_role(policy, &entry, &policy->roles[i], err) < 0)
            return -1;
    }
    return 0;
}

static int read_condition(const struct field *field, enum condition *condition, struct error *err)
{
    bool wanted = false;
    if (field_bool(field, &wanted, err) < 0)
        return -1;
    if (!field_present(field))
        *condition = CONDITION_ANY;
    else
        *condition = wanted ? CONDITION_TRUE : CONDITION_FALSE;
    return 0;
}

static int read_conditions(const struct policy *policy, const struct field *when, struct escalation *rule,
                           struct error *err)
{
    struct field secrets = field_get(when, "secrets"), language = field_get(when, "language");
    if (field_map(when, KEYS("network", "secrets", "language", "image"), err) < 0 ||
        read_condition(MEMBER(when, "network"), &rule->network, err) < 0 ||
        (field_is(&secrets, NODE_LIST)
             ? read_known_names(&secrets, "secret", &policy->secret_names, &rule->secret_names, err)
             : read_condition(&secrets, &rule->secrets, err)) < 0 ||
        read_one_or_more(&language, &rule->languages, err) < 0 ||
        read_one_or_more(MEMBER(when, "image"), &rule->images, err) < 0 ||
        check_image_entries(MEMBER(when, "image"), rule->images.items, rule->images.count, err) < 0)
        return -1;
    for (size_t i = 0; i < rule->languages.count; i++)
        if (read_language_name(policy, &language, &rule->languages.items[i], err) < 0)
            return -1;
    if (!rule->network && !rule->secrets && !rule->secret_names.count && !rule->languages.count && !rule->images.count)
        return field_fail(when, err, "give at least one of network, secrets, language and image");
    return 0;
}

int read_escalations(struct policy *policy, const struct field *section, struct error *err)
{
    if (field_list(section, LIST_ENTRIES_MAX, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(section); i++) {
        struct field entry = field_at(section, i);
        struct escalation *rule = ARENA_PUSH(&policy->arena, policy->escalations, policy->escalation_count);
        if (field_map(&entry, KEYS("when", "tier"), err) < 0 ||
            read_conditions(policy, MEMBER(&entry, "when"), rule, err) < 0 ||
            read_tier_name(policy, MEMBER(&entry, "tier"), &rule->tier, err) < 0)
            return -1;
    }
    return 0;
}
