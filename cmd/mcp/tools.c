#include "cmd/mcp/tools.h"

#include <stdlib.h>
#include <string.h>

#include "cmd/mcp/words.h"
#include "runtime/base/digest.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"
#include "runtime/policy/limits.h"
#include "runtime/wire/layout.h"

#define TIMEOUT \
    { \
        "timeout", "number", "Seconds after which to stop it, if sooner than the limit" \
    }
#define PATH \
    { \
        "path", "string", "Relative to " SANDBOX_WORKSPACE, true \
    }
#define ENCODING \
    { \
        "encoding", "string", "utf-8 (the default), or base64 for binary data" \
    }
#define PROCESS_ID \
    { \
        "id", "string", "As start_process gave it", true \
    }

enum { PARAMETERS_MAX = 3 };

static const char *const encodings[] = {"utf-8", "base64", NULL};

static const struct {
    const char *name, *summary;
    struct parameter {
        const char *name, *type, *description;
        bool required;
    } parameters[PARAMETERS_MAX];
} tools[] = {
    [RUN_CODE] = {"run_code",
                  "Run a program in a Linux sandbox, and get its exit code and what it printed.",
                  {{"code", "string", "The whole program. Print what you want to see", true},
                   {"language", "string", "python by default"},
                   TIMEOUT}},
    [RUN_COMMAND] = {"run_command",
                     "Run a command line in the sandbox of run_code, with bash if it has that and else sh, and get its "
                     "exit code and output.",
                     {{"command", "string", "Such as: ls -l", true}, TIMEOUT}},
    [READ_FILE] = {"read_file",
                   "Read a file in the sandbox's workspace. An image comes back as an image, and a long file in parts.",
                   {PATH, {"offset", "integer", "The byte to start at"}, ENCODING}},
    [WRITE_FILE] = {"write_file",
                    "Create or replace a file in the sandbox's workspace, and any directories that it needs.",
                    {PATH, {"content", "string", "The whole file", true}, ENCODING}},
    [START_PROCESS] = {"start_process",
                       "Start a command line in the background, such as a server or a long build, and get its id at "
                       "once. It starts with the directory and exported variables of run_command.",
                       {{"command", "string", "Such as: python3 -m http.server", true}}},
    [LIST_PROCESSES] = {"list_processes", "List the processes of start_process, and whether each is still running."},
    [READ_PROCESS] = {"read_process",
                      "Get what a background process has printed so far, and its exit code if it has ended.",
                      {PROCESS_ID, {"offset", "integer", "From the last read, to get only what is new"}}},
    [WRITE_PROCESS] = {"write_process",
                       "Send text to the stdin of a background process.",
                       {PROCESS_ID, {"input", "string", "End a line with a newline", true}}},
    [STOP_PROCESS] = {"stop_process", "Kill a background process and all that it has started.", {PROCESS_ID}},
};

static bool has_workspace(const struct node *settings)
{
    return node_get(settings, "id") != NULL;
}

static size_t tool_count(const struct node *settings)
{
    return has_workspace(settings) ? COUNT_OF(tools) : READ_FILE;
}

/* Returns false, and adds nothing, if the list is empty. */
static bool add_list(struct buffer *text, const char *lead, const struct node *list)
{
    for (size_t i = 0; list && i < list->count; i++)
        buffer_format(text, "%s%s%s", i ? ", " : lead, list->members[i].value->text, i + 1 == list->count ? "." : "");
    return list && list->count;
}

static void describe_sandbox(struct buffer *text, const struct node *settings)
{
    const struct node *limits = node_get(settings, "limits"), *secrets = node_get(settings, "secrets");
    buffer_format(text, " Limits: %s of time, %s of memory, %s CPU, %s processes, %s of disk, %s of output.",
                  LIMIT_TEXT(LIMIT_TIMEOUT, node_unsigned(node_get(limits, "timeout_ms"), 0)),
                  LIMIT_TEXT(LIMIT_MEMORY, node_unsigned(node_get(limits, "memory_bytes"), 0)),
                  node_text(limits, "cpus", ""), node_text(limits, "pids", ""),
                  LIMIT_TEXT(LIMIT_DISK, node_unsigned(node_get(limits, "disk_bytes"), 0)),
                  LIMIT_TEXT(LIMIT_OUTPUT, node_unsigned(node_get(limits, "output_bytes"), 0)));
    if (!add_list(text, " The network reaches only: ", node_get(settings, "network")))
        buffer_add(text, " There is no network, so packages cannot be downloaded.");
    for (size_t i = 0; secrets && i < secrets->count; i++) {
        const struct node *secret = secrets->members[i].value;
        bool is_route = strcmp(node_text(secret, "delivery", ""), "route") == 0;
        buffer_format(text, " The environment variable %s holds %s %s%s.", node_text(secret, "env", ""),
                      is_route ? "a working URL for the API" : "the secret", node_text(secret, "name", ""),
                      is_route ? ", which needs no credentials" : "");
    }
    add_list(text, " Read-only data is in: ", node_get(settings, "mounts"));
    const char *user = node_text(settings, "user", "");
    if (strcmp(user, "root") == 0)
        buffer_add(text, " It runs as root.");
    if (strcmp(user, "image") == 0)
        buffer_add(text,
                   " It runs as the image's user, and starts in the image's own working directory if that has one.");
    if (!has_workspace(settings))
        buffer_add(text, " Each call waits for approval, and gets a new " SANDBOX_WORKSPACE ".");
    else if (strcmp(user, "image") == 0)
        buffer_add(text, " Files in " SANDBOX_WORKSPACE " last between calls.");
    else
        buffer_add(text, " Files in the working directory, " SANDBOX_WORKSPACE ", last between calls.");
    buffer_add(text, " To see a plot, save it there as PNG or JPEG.");
}

static void describe_what_lasts(struct buffer *text, enum tool tool, const struct node *settings)
{
    if (tool == RUN_COMMAND)
        buffer_add(text, " The current directory and exported variables last to the next command.");
    else if (node_is_true(node_get(settings, "keep_variables")))
        buffer_add(text, " Python and JavaScript run as in a notebook: variables last, the last expression's value and "
                         "matplotlib's figures come back, and await works at the top level.");
    else
        buffer_add(text, " Variables do not last between calls.");
}

static void write_parameter(struct json *json, const struct parameter *parameter, const struct node *settings)
{
    struct names choices = names_of(encodings);
    json_object(json, parameter->name);
    json_string(json, "type", parameter->type);
    json_string(json, "description", parameter->description);
    if (strcmp(parameter->name, "language") == 0)
        json_node(json, "enum", node_get(settings, "languages"));
    else if (strcmp(parameter->name, "encoding") == 0)
        json_strings(json, "enum", &choices);
    json_object_end(json);
}

static void write_tool(struct json *json, enum tool tool, const struct node *settings)
{
    AUTO_BUFFER struct buffer description = {0};
    const struct parameter *parameters = tools[tool].parameters;
    buffer_add(&description, tools[tool].summary);
    if (tool == RUN_CODE)
        add_list(&description, " Languages: ", node_get(settings, "languages"));
    if (tool == RUN_CODE || tool == RUN_COMMAND)
        describe_sandbox(&description, settings);
    if ((tool == RUN_CODE || tool == RUN_COMMAND) && has_workspace(settings))
        describe_what_lasts(&description, tool, settings);
    json_object(json, NULL);
    json_string(json, "name", tools[tool].name);
    json_string(json, "description", description.data);
    json_object(json, "inputSchema");
    json_string(json, "type", "object");
    json_object(json, "properties");
    for (size_t i = 0; i < PARAMETERS_MAX && parameters[i].name; i++)
        write_parameter(json, &parameters[i], settings);
    json_object_end(json);
    json_list(json, "required");
    for (size_t i = 0; i < PARAMETERS_MAX; i++)
        if (parameters[i].required)
            json_string(json, NULL, parameters[i].name);
    json_list_end(json);
    json_bool(json, "additionalProperties", false);
    json_object_end(json);
    json_object(json, "annotations");
    json_bool(json, "readOnlyHint", tool == READ_FILE || tool == LIST_PROCESSES || tool == READ_PROCESS);
    json_object_end(json);
    json_object_end(json);
}

void tools_write_list(struct json *json, const struct node *settings)
{
    json_list(json, "tools");
    for (enum tool tool = 0; tool < tool_count(settings); tool++)
        write_tool(json, tool, settings);
    json_list_end(json);
}

int tool_find(const struct node *settings, const char *name, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names known = {0};
    for (enum tool tool = 0; tool < tool_count(settings); tool++)
        names_add(&arena, &known, tools[tool].name);
    long found = names_find(&known, name);
    return found >= 0 ? (int)found
                      : fail(err, ERROR_INVALID_REQUEST, "unknown tool \"%.100s\"; %s", name, SUGGEST(name, &known));
}

static int read_job(enum tool tool, const struct field *root, struct tool_use *use, struct error *err)
{
    const char *code = "", *language = "python";
    size_t length = 0;
    if (field_bytes(MEMBER(root, tools[tool].parameters[0].name), &code, &length, err) < 0 ||
        field_name(MEMBER(root, "language"), &language, err) < 0 ||
        limit_read(MEMBER(root, "timeout"), LIMIT_TIMEOUT, &use->request.timeout_ms, err) < 0)
        return -1;
    use->request.operation = tool == RUN_CODE ? TOOL_RUN : TOOL_RUN_COMMAND;
    snprintf(use->request.name, sizeof(use->request.name), "%.200s", language);
    buffer_append(&use->payload, code, length);
    return 0;
}

static int read_transfer(enum tool tool, const struct field *root, struct tool_use *use, struct error *err)
{
    struct arena *arena = root->document->arena;
    struct names choices = names_of(encodings);
    const char *path = "", *content = "";
    size_t length = 0, encoding = 0;
    if (field_name(MEMBER(root, "path"), &path, err) < 0 ||
        field_bytes(MEMBER(root, "content"), &content, &length, err) < 0 ||
        field_unsigned(MEMBER(root, "offset"), INT64_MAX, &use->request.offset, err) < 0 ||
        field_choice(MEMBER(root, "encoding"), "encoding", &choices, &encoding, err) < 0)
        return -1;
    path = path_clean(arena, path);
    path += starts_with(path, SANDBOX_WORKSPACE "/") ? strlen(SANDBOX_WORKSPACE "/") : 0;
    const char *fault = path_workspace_fault(path);
    if (fault)
        return field_fail(MEMBER(root, "path"), err, "\"%.200s\" %s", path, fault);
    use->in_base64 = encoding == 1;
    if (use->in_base64 && length && !(content = base64_to_bytes(arena, content, length, &length)))
        return field_fail(MEMBER(root, "content"), err, "this is not base64; leave out encoding to write text");
    use->request.operation = tool == READ_FILE ? TOOL_READ : TOOL_WRITE;
    snprintf(use->request.name, sizeof(use->request.name), "%s", path);
    buffer_append(&use->payload, content, length);
    return 0;
}

static int read_process_use(enum tool tool, const struct field *root, struct tool_use *use, struct error *err)
{
    static const enum tool_operation operations[] = {
        [START_PROCESS] = TOOL_START_PROCESS, [LIST_PROCESSES] = TOOL_LIST_PROCESSES,
        [READ_PROCESS] = TOOL_READ_PROCESS,   [WRITE_PROCESS] = TOOL_WRITE_PROCESS,
        [STOP_PROCESS] = TOOL_STOP_PROCESS,
    };
    const char *id = "", *text = "";
    size_t length = 0;
    if (field_name(MEMBER(root, "id"), &id, err) < 0 ||
        field_bytes(MEMBER(root, tool == START_PROCESS ? "command" : "input"), &text, &length, err) < 0 ||
        field_unsigned(MEMBER(root, "offset"), INT64_MAX, &use->request.offset, err) < 0)
        return -1;
    use->request.operation = operations[tool];
    snprintf(use->request.name, sizeof(use->request.name), "%.200s", id);
    buffer_append(&use->payload, text, length);
    return 0;
}

int tool_read_arguments(enum tool tool, const struct node *arguments, struct tool_use *use, struct error *err)
{
    static const struct node none = {.kind = NODE_MAP};
    CLEANUP(arena_free) struct arena arena = {0};
    const struct document document = {.code = ERROR_INVALID_REQUEST, .arena = &arena};
    const struct parameter *parameters = tools[tool].parameters;
    struct field root = field_root(&document, arguments && arguments->kind != NODE_NULL ? arguments : &none);
    if (field_map(&root, KEYS(parameters[0].name, parameters[1].name, parameters[2].name), err) < 0)
        return fail_within(err, "arguments");
    for (size_t i = 0; i < PARAMETERS_MAX; i++)
        if (parameters[i].required && field_require(MEMBER(&root, parameters[i].name), err) < 0)
            return -1;
    if (tool >= START_PROCESS)
        return read_process_use(tool, &root, use, err);
    return (tool == RUN_CODE || tool == RUN_COMMAND ? read_job : read_transfer)(tool, &root, use, err);
}
