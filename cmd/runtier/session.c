/* `runtier session`. */
#include <string.h>

#include "cmd/runtier/session_copy.h"
#include "cmd/runtier/session_forward.h"
#include "cmd/runtier/session_processes.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"
#include "runtime/policy/limits.h"
#include "server/client/client.h"

enum action { CREATE, LIST, REMOVE };

static void write_flag(struct json *json, const char *key, const struct invocation *invocation, enum option option)
{
    if (option_value(invocation, option))
        json_string(json, key, option_value(invocation, option));
}

/* The values are not checked here, because the server checks them. */
void session_write_settings(struct buffer *out, const struct invocation *invocation, const char *name)
{
    const struct names *network = &invocation->values[OPTION_NETWORK], *secrets = &invocation->values[OPTION_SECRET];
    struct json json = json_to_buffer(out, JSON_COMPACT);
    json_object(&json, NULL);
    write_flag(&json, "role", invocation, OPTION_ROLE);
    write_flag(&json, "tier", invocation, OPTION_TIER);
    write_flag(&json, "image", invocation, OPTION_IMAGE);
    write_flag(&json, "user", invocation, OPTION_USER);
    json_string(&json, "name", name);
    json_bool(&json, "keep_variables", option_value(invocation, OPTION_KEEP_VARIABLES) != NULL);
    if (network->count)
        json_strings(&json, "network",
                     network->count == 1 && strcmp(network->items[0], "none") == 0 ? &(struct names){0} : network);
    if (secrets->count)
        json_strings(&json, "secrets", secrets);
    json_object(&json, "limits");
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++)
        write_flag(&json, limit_name(key), invocation, (enum option)(OPTION_TIMEOUT + key));
    json_object_end(&json);
    json_object_end(&json);
    json_finish(&json);
}

static int ask_server(const struct invocation *invocation, enum action action, struct buffer *answer, struct error *err)
{
    AUTO_BUFFER struct buffer url = {0}, body = {0};
    const char *server = option_server(invocation);
    if (!server)
        return fail(err, ERROR_INVALID_REQUEST,
                    "sessions live in a server; give its --socket or --url, or set RUNTIER_SOCKET or RUNTIER_URL");
    if (action == REMOVE && invocation->operands.count < 2)
        return fail(err, ERROR_INVALID_REQUEST, "say which session: runtier session rm ID");
    buffer_add(&url, action == REMOVE ? "/v1/sessions/" : "/v1/sessions");
    if (action == REMOVE)
        url_append(&url, invocation->operands.items[1], false);
    if (action == CREATE)
        session_write_settings(&body, invocation, option_value(invocation, OPTION_NAME));
    static const char *const methods[] = {[CREATE] = "POST", [LIST] = "GET", [REMOVE] = "DELETE"};
    const char *method = methods[action];
    return server_call(
        &(struct client_request){.server = server, .method = method, .path = url.data, .body = &body, .cancel = -1},
        answer, err);
}

static void print_list(const struct node *sessions)
{
    printf("%-24s  %-16s  %-12s  %-12s  %s\n", "ID", "NAME", "ROLE", "TIER", "VARIABLES");
    for (size_t i = 0; sessions && i < sessions->count; i++) {
        const struct node *session = sessions->members[i].value;
        printf("%-24s  %-16s  %-12s  %-12s  %s\n", PRINTABLE(node_text(session, "id", "")),
               PRINTABLE(node_text(session, "name", "-")), PRINTABLE(node_text(session, "role", "")),
               PRINTABLE(node_text(session, "tier", "")),
               node_is_true(node_get(session, "keep_variables")) ? "kept" : "-");
    }
}

static int call_and_print(struct invocation *invocation, enum action action)
{
    AUTO_BUFFER struct buffer text = {0};
    const struct node *answer;
    struct error err;
    if (ask_server(invocation, action, &text, &err) < 0 || json_parse(&invocation->arena, &text, &answer, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    if (wants_json(invocation)) {
        struct json json = json_to_stream(stdout, JSON_INDENTED);
        json_node(&json, NULL, answer);
        json_finish(&json);
    } else if (action == CREATE) {
        puts(PRINTABLE(node_text(answer, "id", "")));
    } else if (action == LIST) {
        print_list(node_get(answer, "sessions"));
    }
    return 0;
}

static int session_create(struct invocation *invocation)
{
    return call_and_print(invocation, CREATE);
}

static int session_list(struct invocation *invocation)
{
    return call_and_print(invocation, LIST);
}

static int session_remove(struct invocation *invocation)
{
    return call_and_print(invocation, REMOVE);
}

static const struct {
    const char *name;
    int (*execute)(struct invocation *invocation);
    size_t operands_max; /* after the action's name */
} actions[] = {
    {"create", session_create, 0},   {"list", session_list, 0},       {"rm", session_remove, 1},
    {"forward", session_forward, 2}, {"inspect", session_inspect, 2}, {"ps", session_ps, 1},
    {"logs", session_logs, 2},       {"kill", session_kill, 2},       {"cp", session_copy, 2},
};

int verb_session(struct invocation *invocation)
{
    const char *names[COUNT_OF(actions) + 1] = {0};
    size_t operands_max = 0;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        names[i] = actions[i].name;
        if (invocation->operands.count && strcmp(invocation->operands.items[0], names[i]) == 0)
            operands_max = actions[i].operands_max;
    }
    int action = choose_action(invocation, names, operands_max, &err);
    return action < 0 ? report_failure(invocation, &err, EXIT_CANNOT_RUN) : actions[action].execute(invocation);
}
