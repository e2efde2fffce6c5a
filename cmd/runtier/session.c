/* `runtier session`. */
#include <string.h>

#include "cmd/runtier/server_command.h"
#include "cmd/runtier/session_copy.h"
#include "cmd/runtier/session_forward.h"
#include "cmd/runtier/session_processes.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"
#include "runtime/policy/labels.h"
#include "runtime/policy/limits.h"

static void write_flag(struct json *json, const char *key, const struct invocation *invocation, enum option option)
{
    if (option_value(invocation, option))
        json_string(json, key, option_value(invocation, option));
}

static const struct node *tree_of_labels(struct arena *arena, const struct names *assignments)
{
    const struct node *map = node_with(arena, NULL, "", NULL);
    for (size_t i = 0; i < assignments->count; i++) {
        char *value = arena_string(arena, assignments->items[i]);
        const char *key = strsep(&value, "=");
        map = node_with(arena, map, key, node_of_text(arena, value));
    }
    return map;
}

void write_label_flags(struct json *json, const struct invocation *invocation)
{
    CLEANUP(arena_free) struct arena arena = {0};
    if (invocation->values[OPTION_LABEL].count)
        json_node(json, "labels", tree_of_labels(&arena, &invocation->values[OPTION_LABEL]));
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
    write_flag(&json, "snapshot", invocation, OPTION_SNAPSHOT);
    /* Without the flag, a fork has its source's setting. */
    if (option_value(invocation, OPTION_KEEP_VARIABLES))
        json_bool(&json, "keep_variables", true);
    if (network->count)
        json_strings(&json, "network",
                     network->count == 1 && strcmp(network->items[0], "none") == 0 ? &(struct names){0} : network);
    if (secrets->count)
        json_strings(&json, "secrets", secrets);
    write_label_flags(&json, invocation);
    json_object(&json, "limits");
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++)
        write_flag(&json, limit_name(key), invocation, (enum option)(OPTION_TIMEOUT + key));
    json_object_end(&json);
    json_object_end(&json);
    json_finish(&json);
}

static const char *session_path(struct invocation *invocation, const char *suffix)
{
    return command_path(invocation, "/v1/sessions", invocation->operands.items[1], suffix);
}

static void print_id(const struct node *answer)
{
    puts(PRINTABLE(node_text(answer, "id", "")));
}

static void print_created(const struct node *session)
{
    if (strcmp(node_text(session, "created", ""), "false") == 0)
        say("you already have the session %s, so no new one was made", node_text(session, "name", ""));
    print_id(session);
}

static int create_at(struct invocation *invocation, const char *path)
{
    AUTO_BUFFER struct buffer body = {0};
    session_write_settings(&body, invocation, option_value(invocation, OPTION_NAME));
    return command_call(
        invocation, &(struct server_command){.method = "POST", .path = path, .body = &body, .print = print_created});
}

static int session_create(struct invocation *invocation)
{
    return create_at(invocation, "/v1/sessions");
}

static int session_fork(struct invocation *invocation)
{
    return create_at(invocation, session_path(invocation, "/fork"));
}

#define LIST_ROW "%-24s  %-16s  %-12s  %-12s  %-9s  %-7s  %-24s  %-12s  %s\n"

static void print_list(const struct node *answer)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct node *sessions = node_get(answer, "sessions");
    printf(LIST_ROW, "ID", "NAME", "ROLE", "TIER", "VARIABLES", "STATE", "EXPIRES", "CALLER", "LABELS");
    for (size_t i = 0; sessions && i < sessions->count; i++) {
        const struct node *session = sessions->members[i].value;
        printf(LIST_ROW, PRINTABLE(node_text(session, "id", "")), PRINTABLE(node_text(session, "name", "-")),
               PRINTABLE(node_text(session, "role", "")), PRINTABLE(node_text(session, "tier", "")),
               node_is_true(node_get(session, "keep_variables")) ? "kept" : "-",
               PRINTABLE(node_text(session, "state", "")), PRINTABLE(node_text(session, "expires_at", "")),
               PRINTABLE(node_text(session, "caller", "")),
               PRINTABLE(text_of_labels(&arena, node_get(session, "labels"))));
    }
}

static int session_list(struct invocation *invocation)
{
    return command_call(
        invocation, &(struct server_command){.method = "GET", .path = "/v1/sessions?all=true", .print = print_list});
}

static int session_remove(struct invocation *invocation)
{
    return command_call(invocation, &(struct server_command){.method = "DELETE", .path = session_path(invocation, "")});
}

static int session_pause(struct invocation *invocation)
{
    const char *path = session_path(invocation, "/pause");
    return command_call(invocation, &(struct server_command){.method = "POST", .path = path});
}

static int session_resume(struct invocation *invocation)
{
    const char *path = session_path(invocation, "/resume");
    return command_call(invocation, &(struct server_command){.method = "POST", .path = path});
}

static int session_snapshot(struct invocation *invocation)
{
    const char *path = session_path(invocation, "/snapshots");
    return command_call(invocation, &(struct server_command){.method = "POST", .path = path, .print = print_id});
}

static void print_expiry(const struct node *session)
{
    puts(PRINTABLE(node_text(session, "expires_at", "")));
}

static int session_expire(struct invocation *invocation)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = json_to_buffer(&body, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "expires_in", invocation->operands.items[2]);
    json_object_end(&json);
    json_finish(&json);
    const char *path = session_path(invocation, "");
    return command_call(
        invocation, &(struct server_command){.method = "PATCH", .path = path, .body = &body, .print = print_expiry});
}

static int session_label(struct invocation *invocation)
{
    AUTO_BUFFER struct buffer body = {0};
    const struct document operands = {.code = ERROR_INVALID_REQUEST, .arena = &invocation->arena};
    struct labels labels = {0};
    struct error err = {ERROR_INVALID_REQUEST, "say which session: runtier session label ID [K=V...]"};
    int outcome = invocation->operands.count < 2 ? -1 : 0;
    for (size_t i = 2; outcome == 0 && i < invocation->operands.count; i++) {
        struct field label = field_of_text(&operands, "label", invocation->operands.items[i]);
        outcome = labels_add_assignment(&labels, &label, &err);
    }
    if (outcome < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    struct json json = json_to_buffer(&body, JSON_COMPACT);
    json_object(&json, NULL);
    labels_write(&json, &labels);
    json_object_end(&json);
    json_finish(&json);
    const char *path = session_path(invocation, "");
    return command_call(invocation, &(struct server_command){.method = "PATCH", .path = path, .body = &body});
}

static const struct action {
    const char *name;
    int (*execute)(struct invocation *invocation);
    size_t operands_max;  /* after the action's name */
    const char *operands; /* if it always needs them all */
    bool takes_settings;
} actions[] = {
    {"create", session_create, 0, .takes_settings = true},
    {"list", session_list, 0},
    {"rm", session_remove, 1, "ID"},
    {"pause", session_pause, 1, "ID"},
    {"resume", session_resume, 1, "ID"},
    {"snapshot", session_snapshot, 1, "ID"},
    {"fork", session_fork, 1, "ID", .takes_settings = true},
    {"expire", session_expire, 2, "ID TIME"},
    {"label", session_label, 1000},
    {"forward", session_forward, 2},
    {"inspect", session_inspect, 2},
    {"ps", session_ps, 1},
    {"logs", session_logs, 2},
    {"kill", session_kill, 2},
    {"cp", session_copy, 2},
};

/* A limit that is given to `resume`, say, must not seem to have been applied. */
static int check_arguments(const struct invocation *invocation, const struct action *action, struct error *err)
{
    if (action->operands && invocation->operands.count <= action->operands_max)
        return fail(err, ERROR_INVALID_REQUEST, "say which session: runtier session %s %s", action->name,
                    action->operands);
    for (enum option option = 0; !action->takes_settings && option < OPTION_COUNT; option++) {
        bool is_setting = option <= OPTION_SECRET || (option >= OPTION_NAME && option <= OPTION_SNAPSHOT);
        if (is_setting && option_value(invocation, option))
            return fail(err, ERROR_INVALID_REQUEST, "%s is for `session create` and `session fork`; remove it",
                        option_flag(option));
    }
    return 0;
}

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
    if (action < 0 || check_arguments(invocation, &actions[action], &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    return actions[action].execute(invocation);
}
