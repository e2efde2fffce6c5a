#include "cmd/oci/containers/container.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/json.h"
#include "runtime/base/node_edit.h"

#define SUFFIX "@runtier"
#define RECORD "record.json"
#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-."

enum { RECORD_VERSION = 1, ID_MAX = 255 - (sizeof(SUFFIX) - 1) };

int container_init(struct arena *arena, const char *root, const char *id, struct container *container,
                   struct error *err)
{
    size_t length = strspn(id, ID_CHARACTERS);
    if (length == 0 || length > ID_MAX || id[length] || strcmp(id, ".") == 0 || strcmp(id, "..") == 0)
        return fail(err, ERROR_INVALID_REQUEST,
                    "invalid container ID format: \"%.100s\"; use up to %d letters, digits and _+-.", id, ID_MAX);
    *container = (struct container){
        .arena = arena, .root = root, .id = id, .path = arena_format(arena, "%s/%s" SUFFIX, root, id)};
    return 0;
}

const char *container_file(const struct container *container, const char *name)
{
    return arena_format(container->arena, "%s/%s", container->path, name);
}

const char *container_runtime_bundle(const struct container *container)
{
    return container->rewritten ? container->path : container->bundle;
}

int write_json_file(const char *path, const struct node *tree, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    struct json json = json_to_buffer(&text, JSON_COMPACT);
    json_node(&json, NULL, tree);
    json_finish(&json);
    return create_file(AT_FDCWD, path, 0600, text.data, text.length, err);
}

int read_json_file(struct arena *arena, const char *path, const struct node **tree, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    if (read_file(AT_FDCWD, path, (size_t)2 * SPEC_BYTES_MAX, &text, err) < 0)
        return -1;
    return json_parse(arena, &text, tree, err) < 0 ? fail_within(err, "%.300s", path) : 0;
}

static const char *time_now(struct arena *arena)
{
    struct timespec now;
    struct tm parts;
    char seconds[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(seconds, sizeof(seconds), "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    return arena_format(arena, "%s.%09ldZ", seconds, now.tv_nsec);
}

static const struct node *record_of(const struct container *container)
{
    struct arena *arena = container->arena;
    const struct member members[] = {
        {"version", 0, node_of_number(arena, RECORD_VERSION)},
        {"role", 0, node_of_text(arena, container->role)},
        {"tier", 0, node_of_text(arena, container->tier)},
        {"runtime_class", 0, node_of_text(arena, container->class_name)},
        {"backend", 0, node_of_text(arena, container->backend_name)},
        {"program", 0, node_of_text(arena, container->program)},
        {"config", 0, node_of_text(arena, container->class_config)},
        {"start_timeout_ms", 0, node_of_number(arena, container->start_timeout_ms)},
        {"args", 0, node_of_names(arena, &container->class_args)},
        {"bundle", 0, node_of_text(arena, container->bundle)},
        {"rewritten", 0, node_of_bool(arena, container->rewritten)},
        {"may_be_privileged", 0, node_of_bool(arena, container->may_be_privileged)},
        {"may_lose_limits", 0, node_of_bool(arena, container->may_lose_limits)},
        {"host_network", 0, node_of_bool(arena, container->host_network)},
        {"systemd_cgroup", 0, node_of_bool(arena, container->systemd_cgroup)},
        {"pod_part", 0, node_of_number(arena, container->part)},
        {"sandbox_id", 0, node_of_text(arena, container->sandbox_id)},
        {"created", 0, node_of_text(arena, container->created)},
        {"namespace", 0, node_of_text(arena, container->namespace)},
        {"pod", 0, node_of_text(arena, container->pod)},
        {"process", 0, container->process},
        {"hooks", 0, container->hooks},
        {"annotations", 0, container->annotations},
        {"entry", 0, node_of_text(arena, container->entry)},
    };
    const struct node *record = NULL;
    for (size_t i = 0; i < COUNT_OF(members); i++)
        record = node_with(arena, record, members[i].key, members[i].value);
    return record;
}

int container_save(struct container *container, const struct node *config, struct error *err)
{
    if (make_directories(AT_FDCWD, container->root, 0711, err) < 0)
        return -1;
    /* An engine may use the same root for a plain runc, whose containers have directories named by their ids. */
    bool taken = access(arena_format(container->arena, "%s/%s", container->root, container->id), F_OK) == 0;
    if (taken || mkdir(container->path, 0711) < 0)
        return taken || errno == EEXIST
                   ? fail(err, ERROR_INVALID_REQUEST, "container with given ID already exists: %s", container->id)
                   : fail_errno(err, "cannot make %.500s", container->path);
    container->created = time_now(container->arena);
    const char *temporary = container_file(container, RECORD ".new");
    if ((!container->rewritten || write_json_file(container_file(container, "config.json"), config, err) == 0) &&
        write_json_file(temporary, record_of(container), err) == 0) {
        if (rename(temporary, container_file(container, RECORD)) == 0)
            return 0;
        error_set_errno(err, "cannot rename %.500s", temporary);
    }
    remove_tree(AT_FDCWD, container->path);
    return -1;
}

int container_load(struct container *container, struct error *err)
{
    const char *path = container_file(container, RECORD);
    const struct node *record;
    if (read_json_file(container->arena, path, &record, err) < 0)
        return access(path, F_OK) < 0 && errno == ENOENT
                   ? fail(err, ERROR_COMMAND_NOT_FOUND, "container does not exist")
                   : -1;
    if (node_unsigned(node_get(record, "version"), 0) != RECORD_VERSION)
        return fail(err, ERROR_UNSUPPORTED, "%.500s was written by another version of runtier-oci; use that one", path);
    container->role = node_text(record, "role", "");
    container->tier = node_text(record, "tier", "");
    container->class_name = node_text(record, "runtime_class", "");
    container->backend_name = node_text(record, "backend", "");
    container->program = node_text(record, "program", "");
    container->class_config = node_text(record, "config", NULL);
    container->start_timeout_ms = node_unsigned(node_get(record, "start_timeout_ms"), 0);
    container->class_args = node_names(container->arena, node_get(record, "args"));
    container->bundle = node_text(record, "bundle", "");
    container->rewritten = node_is_true(node_get(record, "rewritten"));
    container->may_be_privileged = node_is_true(node_get(record, "may_be_privileged"));
    container->may_lose_limits = node_is_true(node_get(record, "may_lose_limits"));
    container->host_network = node_is_true(node_get(record, "host_network"));
    container->systemd_cgroup = node_is_true(node_get(record, "systemd_cgroup"));
    container->part = (enum pod_part)node_unsigned(node_get(record, "pod_part"), POD_NONE);
    container->sandbox_id = node_text(record, "sandbox_id", container->id);
    container->created = node_text(record, "created", "");
    container->namespace = node_text(record, "namespace", NULL);
    container->pod = node_text(record, "pod", NULL);
    container->process = node_get(record, "process");
    container->hooks = node_get(record, "hooks");
    container->annotations = node_get(record, "annotations");
    container->entry = node_text(record, "entry", NULL);
    return 0;
}

int container_remove_record(const struct container *container, struct error *err)
{
    return remove_tree(AT_FDCWD, container->path) < 0 ? fail_errno(err, "cannot remove %.500s", container->path) : 0;
}

int containers_list(struct arena *arena, const char *root, struct names *ids, struct error *err)
{
    struct names entries = {0};
    *ids = (struct names){0};
    if (list_directory(arena, AT_FDCWD, arena_format(arena, "%s/.", root), &entries) < 0 && errno != ENOENT)
        return fail_errno(err, "cannot list %.500s", root);
    for (size_t i = 0; i < entries.count; i++) {
        size_t length = strcspn(entries.items[i], "@");
        if (strcmp(entries.items[i] + length, SUFFIX) == 0)
            names_add(arena, ids, arena_copy(arena, entries.items[i], length));
    }
    return 0;
}
