#include "cmd/oci/containers/exec_process.h"

#include <string.h>

#include "runtime/base/field.h"
#include "runtime/base/node_edit.h"

static int read_id(struct arena *arena, const char *flag, const char *text, const struct node **id, struct error *err)
{
    const struct document flags = {.name = NULL, .code = ERROR_INVALID_REQUEST, .arena = arena};
    struct field field = field_of_text(&flags, flag, text);
    uint64_t value = 0;
    if (field_unsigned(&field, UINT32_MAX, &value, err) < 0)
        return -1;
    *id = node_of_number(arena, value);
    return 0;
}

static int change_user(const struct command_line *cmdline, const struct node **process, struct error *err)
{
    struct arena *arena = cmdline->arena;
    const struct node *user = node_get(*process, "user"), *id;
    struct names groups = flag_values(arena, &cmdline->flags, "additional-gids");
    char *rest = arena_string(arena, flag_value(&cmdline->flags, "user", ""));
    for (const char *const *key = KEYS("uid", "gid"); *key && rest && *rest; key++) {
        if (read_id(arena, "--user", strsep(&rest, ":"), &id, err) < 0)
            return -1;
        user = node_with(arena, user, *key, id);
    }
    for (size_t i = 0; i < groups.count; i++) {
        if (read_id(arena, "--additional-gids", groups.items[i], &id, err) < 0)
            return -1;
        user = node_with(arena, user, "additionalGids", node_appended(arena, node_get(user, "additionalGids"), id));
    }
    *process = node_with(arena, *process, "user", user);
    return 0;
}

static const struct node *with_values(const struct command_line *cmdline, const struct node *process,
                                      const char *const *path, const char *flag)
{
    struct arena *arena = cmdline->arena;
    struct names values = flag_values(arena, &cmdline->flags, flag);
    for (size_t i = 0; i < values.count; i++)
        process = node_with_path(arena, process, path,
                                 node_appended(arena, node_find(process, path), node_of_text(arena, values.items[i])));
    return process;
}

int exec_process_read(const struct container *container, const struct command_line *cmdline,
                      const struct node **process, struct error *err)
{
    struct arena *arena = cmdline->arena;
    const char *file = flag_value(&cmdline->flags, "process", NULL), *cwd = flag_value(&cmdline->flags, "cwd", NULL);
    if (file && read_json_file(arena, file, process, err) < 0)
        return -1;
    if (!file) {
        struct names command = {cmdline->operands.items + 1, cmdline->operands.count - 1};
        *process = node_with(arena, container->process, "args", node_of_names(arena, &command));
        *process = node_with(arena, *process, "terminal", node_of_bool(arena, flag_is_given(&cmdline->flags, "tty")));
        if (cwd)
            *process = node_with(arena, *process, "cwd", node_of_text(arena, cwd));
        if (flag_is_given(&cmdline->flags, "no-new-privs"))
            *process = node_with(arena, *process, "noNewPrivileges", node_of_bool(arena, true));
        *process = with_values(cmdline, *process, KEYS("env"), "env");
        for (const char *const *set = KEYS("bounding", "effective", "permitted"); *set; set++)
            *process = with_values(cmdline, *process, KEYS("capabilities", *set), "cap");
        if (change_user(cmdline, process, err) < 0)
            return -1;
    }
    if (node_names(arena, node_get(*process, "args")).count == 0)
        return fail(err, ERROR_INVALID_REQUEST, "exec args cannot be empty; give a command after the container's id");
    return 0;
}
