#include "cmd/oci/containers/hooks.h"

#include "cmd/oci/containers/children.h"
#include "runtime/base/clock.h"
#include "runtime/base/json.h"
#include "runtime/base/node_edit.h"

enum { TIMEOUT_MAX_SECONDS = 3600 };

int hooks_run(const struct container *container, const char *kind, const struct node *state, struct error *err)
{
    struct arena *arena = container->arena;
    const struct node *hooks = node_get(container->hooks, kind);
    AUTO_BUFFER struct buffer input = {0};
    struct json json = json_to_buffer(&input, JSON_COMPACT);
    json_node(&json, NULL, state);
    json_finish(&json);
    for (size_t i = 0; i < node_count(hooks); i++) {
        const struct node *hook = hooks->members[i].value;
        const char *path = node_text(hook, "path", "");
        struct names args = node_names(arena, node_get(hook, "args")), env = node_names(arena, node_get(hook, "env"));
        uint64_t seconds = node_unsigned(node_get(hook, "timeout"), 0);
        if (args.count == 0)
            names_add(arena, &args, path);
        names_add(arena, &args, NULL);
        /* As in runc, a hook that sets no variable inherits the runtime's environment. */
        if (env.count)
            names_add(arena, &env, NULL);
        seconds = seconds && seconds < TIMEOUT_MAX_SECONDS ? seconds : TIMEOUT_MAX_SECONDS;
        AUTO_BUFFER struct buffer output = {0};
        int exit_code = child_run(&(struct child){.path = path,
                                                  .argv = args.items,
                                                  .env = env.items,
                                                  .stdio = NULL,
                                                  .input = &input,
                                                  .timeout = (int64_t)seconds * SECOND},
                                  &output, err);
        if (exit_code > 0)
            error_set(err, ERROR_SANDBOX_FAILED, "%.300s: exit status %d: %.1000s", path, exit_code,
                      buffer_text(&output));
        if (exit_code != 0)
            return fail_within(err, "error running %s hook #%zu", kind, i);
    }
    return 0;
}
