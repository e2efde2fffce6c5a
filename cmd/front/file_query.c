#include "cmd/front/file_query.h"

#include <string.h>

#include "runtime/policy/attribute_fields.h"

enum { MODE_TEXT_MAX = 15, MTIME_TEXT_MAX = 47, PARAMETERS_MAX = 3 };

static const struct file_route {
    const char *method, *op;
    enum file_action action;
    const char *parameters[PARAMETERS_MAX];
} routes[] = {
    {"GET", "", FILES_READ},
    {"GET", "stat", FILES_STAT, {"follow"}},
    {"GET", "list", FILES_LIST, {"recursive"}},
    {"GET", "tree", FILES_READ_TREE},
    {"GET", "watch", FILES_WATCH, {"recursive", "timeout"}},
    {"PUT", "", FILES_WRITE, {"mode", "mtime"}},
    {"PUT", "tree", FILES_WRITE_TREE},
    {"POST", "mkdir", FILES_MKDIR, {"mode", "mtime"}},
    {"POST", "rename", FILES_RENAME, {"to"}},
    {"DELETE", "", FILES_REMOVE, {"recursive"}},
};

struct query {
    struct document document;
    const struct file_route *route;
    struct request_message *message;
    struct field mode, mtime;
    struct error *fault;
};

static int take_value(struct query *query, const char *name, const char *value, struct error *err)
{
    struct file_arguments *file = &query->message->file;
    struct field field = field_of_text(&query->document, name, value);
    bool is_mode = strcmp(name, "mode") == 0;
    if (strcmp(name, "recursive") == 0 || strcmp(name, "follow") == 0) {
        bool is_true = strcmp(value, "true") == 0;
        *(strcmp(name, "follow") == 0 ? &file->follows_link : &file->is_recursive) = is_true;
        return is_true || strcmp(value, "false") == 0 ? 0 : field_fail(&field, err, "give true or false");
    }
    if (strcmp(name, "timeout") == 0)
        return field_unsigned(&field, WATCH_SECONDS_MAX, &file->watch_seconds, err);
    if (strcmp(name, "to") == 0) {
        snprintf(file->second_path, sizeof(file->second_path), "%s", value);
        return strlen(value) > WORKSPACE_PATH_MAX ? field_fail(&field, err, "it is longer than 1024 bytes") : 0;
    }
    if (!*value || strlen(value) > (is_mode ? MODE_TEXT_MAX : MTIME_TEXT_MAX))
        return fail(err, ERROR_INVALID_REQUEST, "%s: give a number, as in ?mode=0755&mtime=1700000000", name);
    *(is_mode ? &query->mode : &query->mtime) = field;
    return 0;
}

static enum MHD_Result take_parameter(void *context, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind;
    struct query *query = context;
    struct names known = names_of(query->route->parameters);
    if (strcmp(name, "op") == 0)
        return MHD_YES;
    if (names_contain(&known, name))
        return take_value(query, name, value ? value : "", query->fault) < 0 ? MHD_NO : MHD_YES;
    error_set(query->fault, ERROR_INVALID_REQUEST, "unknown parameter \"%.100s\"; choose from: %s", name,
              known.count ? names_join(query->document.arena, &known, ", ") : "op");
    return MHD_NO;
}

int file_query_read(struct MHD_Connection *http, const char *method, struct request_message *message, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct query query = {
        .document = {.code = ERROR_INVALID_REQUEST, .arena = &arena}, .message = message, .fault = err};
    const char *op = MHD_lookup_connection_value(http, MHD_GET_ARGUMENT_KIND, "op");
    struct names known = {0};
    for (const struct file_route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (strcmp(route->method, method) != 0)
            continue;
        if (strcmp(route->op, op ? op : "") == 0)
            query.route = route;
        names_add(&arena, &known, *route->op ? route->op : "none");
    }
    if (!query.route)
        return fail(err, ERROR_INVALID_REQUEST, "op: with %s, choose from: %s", method,
                    names_join(&arena, &known, ", "));
    message->file.action = query.route->action;
    if (query.route->action == FILES_WATCH)
        message->operation = API_WATCH_FILES;
    message->file.watch_seconds = WATCH_SECONDS_DEFAULT;
    MHD_get_connection_values(http, MHD_GET_ARGUMENT_KIND, take_parameter, &query);
    if (err->code != ERROR_NONE)
        return -1;
    if (query.route->action == FILES_RENAME && !message->file.second_path[0])
        return fail(err, ERROR_INVALID_REQUEST, "to: give the new path, as in ?op=rename&to=new.txt");
    return attributes_read(&query.mode, &query.mtime, &message->attributes, err);
}
