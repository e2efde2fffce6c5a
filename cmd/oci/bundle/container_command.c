#include "cmd/oci/bundle/container_command.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/field.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"

enum { STEPS_MAX = 256, DIRECTORIES_MAX = 64 };

/*
 * Resolves `path`, following symlinks as the container would. Returns NULL if the path is too long, or leads into a
 * mount, whose contents cannot be known yet.
 */
static const char *resolve(struct arena *arena, const char *root, const struct names *mounts, const char *path)
{
    const char *reached = "";
    char *rest = arena_string(arena, path);
    for (int steps = 0; rest; steps++) {
        const char *name = strsep(&rest, "/");
        char target[PATH_MAX];
        if (steps == STEPS_MAX || strlen(reached) + strlen(name) >= PATH_MAX)
            return NULL;
        if (strcmp(name, "..") == 0 && *reached)
            reached = arena_copy(arena, reached, (size_t)(strrchr(reached, '/') - reached));
        if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
            continue;
        const char *next = arena_format(arena, "%s/%s", reached, name);
        if (names_contain(mounts, next))
            return NULL;
        ssize_t length = readlink(arena_format(arena, "%s%s", root, next), target, sizeof(target));
        if (length > 0)
            rest = arena_format(arena, "%.*s/%s", (int)length, target, rest ? rest : "");
        if (length <= 0)
            reached = next;
        else if (target[0] == '/')
            reached = "";
    }
    return reached;
}

static bool may_exist(const char *root, const struct names *mounts, const char *cwd, const char *directory,
                      const char *name)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const char *path = arena_format(&arena, "%s%s%s", directory, *directory ? "/" : "", name);
    path = resolve(&arena, root, mounts, arena_format(&arena, "%s/%s", path[0] == '/' ? "" : cwd, path));
    return !path || access(arena_format(&arena, "%s%s", root, path), F_OK) == 0 || errno != ENOENT;
}

int command_check(struct arena *arena, const struct node *tree, struct error *err)
{
    const struct node *process = node_get(tree, "process"), *listed = node_get(tree, "mounts");
    const char *root = node_text(node_get(tree, "root"), "path", ""), *cwd = node_text(process, "cwd", "/");
    struct names command = node_names(arena, node_get(process, "args")),
                 env = node_names(arena, node_get(process, "env"));
    struct names mounts = {0};
    if (command.count == 0)
        return fail(err, ERROR_INVALID_REQUEST, "config.json: process.args must not be empty");
    if (access(root, F_OK) < 0)
        return fail(err, ERROR_INVALID_REQUEST, "invalid rootfs: %.300s: %s", root, strerror(errno));
    /* A hook could still install the command. */
    if (node_count(node_find(tree, KEYS("hooks", "prestart"))) ||
        node_count(node_find(tree, KEYS("hooks", "createRuntime"))))
        return 0;
    for (size_t i = 0; i < node_count(listed); i++) {
        const char *point = resolve(arena, root, &mounts, node_text(listed->members[i].value, "destination", ""));
        if (point && !*point)
            return 0;
        if (point)
            names_add(arena, &mounts, point);
    }

    const char *name = command.items[0];
    if (strchr(name, '/'))
        return may_exist(root, &mounts, cwd, "", name)
                   ? 0
                   : fail(err, ERROR_INVALID_REQUEST, "exec: \"%.300s\": no such file or directory", name);
    size_t tried = 0;
    for (size_t i = 0; i < env.count; i++) {
        char *search = starts_with(env.items[i], "PATH=") ? arena_string(arena, env.items[i] + strlen("PATH=")) : NULL;
        for (const char *directory; (directory = strsep(&search, ":"));)
            if (++tried > DIRECTORIES_MAX || may_exist(root, &mounts, cwd, directory, name))
                return 0;
    }
    return fail(err, ERROR_INVALID_REQUEST, "exec: \"%.300s\": executable file not found in $PATH", name);
}
