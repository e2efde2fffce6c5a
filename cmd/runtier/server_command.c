#include "cmd/runtier/server_command.h"

#include "cmd/runtier/verbs.h"
#include "runtime/base/node_edit.h"

int command_request(const struct invocation *invocation, const char *method, const char *path,
                    struct client_request *request, struct error *err)
{
    *request =
        (struct client_request){.server = option_server(invocation), .method = method, .path = path, .cancel = -1};
    if (!request->server)
        return fail(err, ERROR_INVALID_REQUEST,
                    "this needs a server; give its --socket or --url, or set RUNTIER_SOCKET or RUNTIER_URL");
    return 0;
}

const char *command_path(struct invocation *invocation, const char *parent, const char *name, const char *suffix)
{
    AUTO_BUFFER struct buffer escaped = {0};
    url_append(&escaped, name, false);
    return arena_format(&invocation->arena, "%s/%s%s", parent, buffer_text(&escaped), suffix);
}

int command_ask(struct invocation *invocation, const struct client_request *request, const struct node **answer,
                struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    return server_call(request, &text, err) < 0 ? -1 : json_parse(&invocation->arena, &text, answer, err);
}

int command_print_json(const struct node *answer)
{
    struct json json = json_to_stream(stdout, JSON_INDENTED);
    json_node(&json, NULL, answer);
    json_finish(&json);
    return 0;
}

int command_call(struct invocation *invocation, const struct server_command *command)
{
    struct client_request request;
    const struct node *answer;
    struct error err;
    if (command_request(invocation, command->method, command->path, &request, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    request.body = command->body;
    if (command_ask(invocation, &request, &answer, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    if (wants_json(invocation))
        return command_print_json(answer);
    if (command->print)
        command->print(answer);
    return 0;
}

const char *text_of_labels(struct arena *arena, const struct node *labels)
{
    struct names assignments = {0};
    for (size_t i = 0; labels && labels->kind == NODE_MAP && i < labels->count; i++) {
        const char *key = labels->members[i].key;
        names_add(arena, &assignments, arena_format(arena, "%s=%s", key, node_text(labels, key, "")));
    }
    return assignments.count ? names_join(arena, &assignments, ",") : "-";
}
