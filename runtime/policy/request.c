#include "runtime/policy/request.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/digest.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/policy/attribute_fields.h"
#include "runtime/wire/accounts.h"

enum { ARGUMENTS_MAX = 50000, VARIABLES_MAX = 4096, PATTERNS_MAX = 1000, SECRETS_MAX = 1000, KEY_BYTES_MAX = 256 };

static int clean_workspace_path(struct arena *arena, const struct field *where, const char **path, struct error *err)
{
    const char *clean = path_clean(arena, *path);
    const char *fault = path_workspace_fault(clean);
    if (fault)
        return field_fail(where, err, "\"%.200s\" %s", *path, fault);
    *path = clean;
    return 0;
}

static int clean_file_path(struct arena *arena, const struct field *where, const char **path, struct error *err)
{
    if (ends_with(*path, "/"))
        return field_fail(where, err, "\"%.200s\" names a directory; add the file's name", *path);
    return clean_workspace_path(arena, where, path, err);
}

int request_add_file(struct request *request, const struct field *where, struct input_file file, struct error *err)
{
    bool is_directory = file.type == FILE_DIRECTORY;
    if (!is_directory && request->file_count - request->directory_count == REQUEST_FILES_MAX)
        return fail(err, ERROR_TOO_LARGE, "files: there are more than the maximum of %d", REQUEST_FILES_MAX);
    if (is_directory && request->directory_count == REQUEST_DIRECTORIES_MAX)
        return fail(err, ERROR_TOO_LARGE, "files: there are more than the maximum of %d directories",
                    REQUEST_DIRECTORIES_MAX);
    if (clean_file_path(&request->arena, where, &file.path, err) < 0)
        return -1;
    *ARENA_PUSH(&request->arena, request->files, request->file_count) = file;
    request->directory_count += is_directory;
    return 0;
}

int request_add_pattern(struct request *request, const struct field *pattern, struct error *err)
{
    const char *text = "";
    if (request->collect.count == PATTERNS_MAX)
        return field_fail(pattern, err, "there are more than the maximum of %d patterns", PATTERNS_MAX);
    if (field_name(pattern, &text, err) < 0)
        return -1;
    if (ends_with(text, "/"))
        text = arena_format(&request->arena, "%s**", text);
    if (clean_workspace_path(&request->arena, pattern, &text, err) < 0)
        return -1;
    names_add(&request->arena, &request->collect, text);
    return 0;
}

int variables_add(struct variables *variables, const struct field *where, const char *name, const char *value,
                  struct error *err)
{
    if (!name[0] || strchr(name, '='))
        return field_fail(where, err, "a variable's name cannot be empty or hold \"=\"");
    if (strlen(name) + strlen(value) + 2 > 128 * (size_t)1024)
        return field_fail(where, err, "a variable is at most 128 KiB; pass it as a file");
    for (size_t i = 0; i < variables->count; i++) {
        if (strcmp(variables->items[i].name, name) == 0) {
            variables->items[i].value = value;
            return 0;
        }
    }
    if (variables->count == VARIABLES_MAX)
        return field_fail(where, err, "there are more than the maximum of %d variables", VARIABLES_MAX);
    *ARENA_PUSH(where->document->arena, variables->items, variables->count) = (struct variable){name, value};
    return 0;
}

int variables_read(const struct field *field, struct variables *variables, struct error *err)
{
    if (field_map(field, NULL, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(field); i++) {
        struct field variable = field_at(field, i);
        const char *value = NULL;
        if (field_string(&variable, &value, err) < 0 ||
            (value && variables_add(variables, &variable, variable.key, value, err) < 0))
            return -1;
    }
    return 0;
}

void request_write_reference(struct buffer *json, bool is_valid, uint64_t offset, uint64_t length)
{
    if (is_valid)
        buffer_format(json, "\"\\u0000%" PRIu64 " %" PRIu64 "\"", offset, length);
    else
        buffer_add(json, "\"\\u0000\"");
}

struct bytes request_follow_reference(const struct spool *contents, struct bytes text)
{
    if (text.length < 2 || text.data[0] != '\0')
        return (struct bytes){0};
    char *end;
    uint64_t offset = strtoull(text.data + 1, &end, 10), length = strtoull(end, NULL, 10);
    if (offset > spool_length(contents) || length > spool_length(contents) - offset)
        return (struct bytes){0};
    return spool_part(contents, offset, length);
}

static int read_contents(struct request *request, const struct field *field, bool is_base64, struct bytes *contents,
                         struct error *err)
{
    struct bytes text = {0};
    if (field_bytes(field, &text.data, &text.length, err) < 0)
        return -1;
    if (!text.data)
        return 0;
    if (request->contents)
        *contents = request_follow_reference(request->contents, text);
    else if (is_base64)
        contents->data = base64_to_bytes(&request->arena, text.data, text.length, &contents->length);
    else
        *contents = text;
    return bytes_are_present(*contents) ? 0 : field_fail(field, err, "this is not valid base64");
}

static int read_text_or_base64(struct request *request, const struct field *map, const char *text_key,
                               const char *base64_key, struct bytes *contents, struct error *err)
{
    struct field text = field_get(map, text_key), base64 = field_get(map, base64_key);
    if (field_present(&text) && field_present(&base64))
        return field_fail(&base64, err, "give either %s or %s, not both", text_key, base64_key);
    return read_contents(request, field_present(&text) ? &text : &base64, !field_present(&text), contents, err);
}

static int read_file_attributes(const struct field *entry, struct attributes *attributes, struct error *err)
{
    struct field flag = field_get(entry, "executable");
    bool executable = false;
    if (attributes_read(MEMBER(entry, "mode"), MEMBER(entry, "mtime"), attributes, err) < 0 ||
        field_bool(&flag, &executable, err) < 0)
        return -1;
    if (!field_present(&flag))
        return 0;
    if (attributes->has_mode && executable != attributes_are_executable(attributes))
        return field_fail(&flag, err, "the file's mode says otherwise; give only one of the two");
    if (!attributes->has_mode)
        attributes->mode = executable ? 0755 : 0644;
    attributes->has_mode = true;
    return 0;
}

static int read_file_entry(struct request *request, const struct field *entry, struct error *err)
{
    struct field path = field_get(entry, "path"), link = field_get(entry, "link");
    struct input_file file = {.path = ""};
    const char *target = NULL;
    bool is_directory = false;
    if (field_map(entry, KEYS("path", "text", "base64", "link", "directory", "executable", "mode", "mtime"), err) < 0 ||
        field_require(&path, err) < 0 || field_string(&path, &file.path, err) < 0 ||
        read_text_or_base64(request, entry, "text", "base64", &file.contents, err) < 0 ||
        field_name(&link, &target, err) < 0 || field_bool(MEMBER(entry, "directory"), &is_directory, err) < 0 ||
        read_file_attributes(entry, &file.attributes, err) < 0)
        return -1;
    bool has_contents = bytes_are_present(file.contents);
    if (is_directory && (has_contents || target))
        return field_fail(entry, err, "\"%.200s\" is a directory, so it cannot have contents or a link", file.path);
    if (target && has_contents)
        return field_fail(entry, err, "\"%.200s\" is a link, so it cannot have contents", file.path);
    if (!is_directory && !target && !has_contents)
        return field_fail(entry, err, "\"%.200s\" needs its contents, as text or base64", file.path);
    if (target && strlen(target) >= PATH_MAX)
        return field_fail(&link, err, "longer than the maximum of %d bytes", PATH_MAX - 1);
    /* `executable` is ignored for a directory, which would be useless without its execute bits. */
    if (target || (is_directory && !field_present(MEMBER(entry, "mode"))))
        file.attributes.has_mode = false;
    file.type = is_directory ? FILE_DIRECTORY : FILE_REGULAR;
    if (target) {
        file.type = FILE_LINK;
        file.contents = (struct bytes){target, strlen(target)};
    }
    return request_add_file(request, &path, file, err);
}

static int read_lists(struct request *request, const struct field *root, struct error *err)
{
    struct field files = field_get(root, "files"), collect = field_get(root, "collect");
    if (field_list(&files, SIZE_MAX, err) < 0 || field_list(&collect, PATTERNS_MAX, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(&files); i++) {
        struct field entry = field_at(&files, i);
        if (read_file_entry(request, &entry, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < field_count(&collect); i++) {
        struct field pattern = field_at(&collect, i);
        if (request_add_pattern(request, &pattern, err) < 0)
            return -1;
    }

    request->has_args = field_present(MEMBER(root, "args"));
    request->has_argv = field_present(MEMBER(root, "argv"));
    request->has_network = field_present(MEMBER(root, "network"));
    request->has_secrets = field_present(MEMBER(root, "secrets"));
    if (field_strings(MEMBER(root, "args"), ARGUMENTS_MAX, &request->args, err) < 0 ||
        field_strings(MEMBER(root, "interpreter_args"), ARGUMENTS_MAX, &request->interpreter_args, err) < 0 ||
        field_strings(MEMBER(root, "argv"), ARGUMENTS_MAX, &request->argv, err) < 0 ||
        field_strings(MEMBER(root, "secrets"), SECRETS_MAX, &request->secrets, err) < 0)
        return -1;
    return destinations_read(MEMBER(root, "network"), &request->network, err);
}

int request_parse(struct request *request, struct buffer *text, struct error *err)
{
    const struct node *tree;
    int parsed = json_parse(&request->arena, text, &tree, err);
    buffer_free(text);
    if (parsed < 0)
        return fail_within(err, "request");
    if (tree->kind != NODE_MAP)
        return fail(err, ERROR_INVALID_REQUEST, "a request is a JSON object, such as {\"argv\": [\"true\"]}");
    return request_read(request, tree, err);
}

int terminal_size_read(const struct field *field, struct terminal_size *size, struct error *err)
{
    uint64_t columns = DEFAULT_COLUMNS, rows = DEFAULT_ROWS;
    if (!field_present(field))
        return 0;
    if (field_map(field, KEYS("cols", "rows"), err) < 0 ||
        field_unsigned(MEMBER(field, "cols"), UINT16_MAX, &columns, err) < 0 ||
        field_unsigned(MEMBER(field, "rows"), UINT16_MAX, &rows, err) < 0)
        return -1;
    if (columns == 0 || rows == 0)
        return field_fail(field, err,
                          "a terminal needs at least one column and one row, as in {\"cols\": 80, \"rows\": 24}");
    *size = (struct terminal_size){(uint16_t)columns, (uint16_t)rows};
    return 0;
}

void terminal_size_write(struct json *json, const char *key, struct terminal_size size)
{
    json_object(json, key);
    json_integer(json, "cols", size.columns);
    json_integer(json, "rows", size.rows);
    json_object_end(json);
}

bool request_defaults_to_maximum(const struct request *request, enum limit_key key)
{
    if (request->tty.columns)
        return key == LIMIT_TIMEOUT || key == LIMIT_OUTPUT;
    return request->is_detached && key == LIMIT_TIMEOUT;
}

int request_read(struct request *request, const struct node *tree, struct error *err)
{
    const struct document document = {.code = ERROR_INVALID_REQUEST, .arena = &request->arena};
    struct field root = field_root(&document, tree);
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++)
        if (node_get(tree, limit_name(key)))
            return field_fail(MEMBER(&root, limit_name(key)), err, "unknown field; it belongs inside \"limits\"");
    if (field_map(&root,
                  KEYS("role", "tier", "image", "language", "code", "filename", "args", "interpreter_args", "argv",
                       "stdin", "stdin_base64", "env", "files", "collect", "limits", "network", "secrets", "key", "cwd",
                       "tty", "user", "labels"),
                  err) < 0 ||
        field_name(MEMBER(&root, "role"), &request->role, err) < 0 ||
        field_name(MEMBER(&root, "tier"), &request->tier, err) < 0 ||
        field_name(MEMBER(&root, "image"), &request->image, err) < 0 ||
        field_name(MEMBER(&root, "language"), &request->language, err) < 0 ||
        field_name(MEMBER(&root, "key"), &request->key, err) < 0 ||
        field_name(MEMBER(&root, "cwd"), &request->cwd, err) < 0 ||
        field_name(MEMBER(&root, "user"), &request->user, err) < 0 ||
        terminal_size_read(MEMBER(&root, "tty"), &request->tty, err) < 0 ||
        field_name(MEMBER(&root, "filename"), &request->filename, err) < 0 ||
        (request->filename && strcmp(request->filename, FILENAME_OUTSIDE) != 0 &&
         clean_file_path(&request->arena, MEMBER(&root, "filename"), &request->filename, err) < 0) ||
        read_contents(request, MEMBER(&root, "code"), false, &request->code, err) < 0 ||
        read_text_or_base64(request, &root, "stdin", "stdin_base64", &request->input, err) < 0 ||
        variables_read(MEMBER(&root, "env"), &request->env, err) < 0 ||
        labels_read(MEMBER(&root, "labels"), &request->labels, err) < 0 ||
        limits_read(MEMBER(&root, "limits"), &request->limits, err) < 0)
        return -1;
    return read_lists(request, &root, err);
}

/* Sorts "/" first, so that whatever lies beneath a path comes straight after it. */
static int compare_paths(const void *left, const void *right)
{
    const unsigned char *a = (const unsigned char *)((const struct input_file *)left)->path;
    const unsigned char *b = (const unsigned char *)((const struct input_file *)right)->path;
    for (; *a && *a == *b; a++, b++)
        continue;
    return (*a == '/' ? 1 : 2 * *a) - (*b == '/' ? 1 : 2 * *b);
}

static int check_collisions(const struct request *request, struct error *err)
{
    AUTO_FREE struct input_file *files = xcalloc(request->file_count, sizeof(*files));
    for (size_t i = 0; i < request->file_count; i++)
        files[i] = request->files[i];
    qsort(files, request->file_count, sizeof(*files), compare_paths);
    for (size_t i = 1; i < request->file_count; i++) {
        const char *outer = files[i - 1].path, *inner = files[i].path;
        /* Several trees may be merged into one directory. */
        bool both_directories = files[i - 1].type == FILE_DIRECTORY && files[i].type == FILE_DIRECTORY;
        if (strcmp(inner, outer) == 0 && !both_directories)
            return fail(err, ERROR_INVALID_REQUEST, "files: \"%.200s\" is given twice; remove or rename one", inner);
        if (path_is_within(inner, outer) && files[i - 1].type != FILE_DIRECTORY)
            return fail(err, ERROR_INVALID_REQUEST,
                        "files: \"%.200s\" is a %s, so \"%.200s\" cannot lie inside it; rename one", outer,
                        files[i - 1].type == FILE_LINK ? "link" : "file", inner);
    }
    return 0;
}

static const char *program_fault(const struct request *request)
{
    if (bytes_are_present(request->code) && request->has_argv)
        return "argv: give either code or argv, not both";
    if (bytes_are_present(request->code))
        return request->language ? NULL : "language: code needs one, such as \"python\"";
    if (!request->has_argv)
        return "there is nothing to run; give code with its language, or argv";
    if (request->language)
        return "language: it goes with code, not with argv";
    if (request->filename)
        return "filename: it goes with code, not with argv";
    if (request->has_args || request->interpreter_args.count)
        return "args: they go with code; with argv, put them in that list";
    if (request->argv.count == 0 || !request->argv.items[0][0])
        return "argv: it needs a command, as in [\"ls\", \"-l\"]";
    return NULL;
}

int request_check(const struct request *request, struct error *err)
{
    const char *fault = program_fault(request);
    if (fault)
        return fail(err, ERROR_INVALID_REQUEST, "%s", fault);
    if (request->key && strlen(request->key) > KEY_BYTES_MAX)
        return fail(err, ERROR_INVALID_REQUEST, "key: longer than the maximum of %d bytes", KEY_BYTES_MAX);
    if (request->cwd && strlen(request->cwd) >= PATH_MAX)
        return fail(err, ERROR_INVALID_REQUEST, "cwd: longer than the maximum of %d bytes", PATH_MAX - 1);
    if (request->user && (fault = account_name_fault(request->user)))
        return fail(err, ERROR_INVALID_REQUEST, "user: \"%.200s\" %s", request->user, fault);
    return check_collisions(request, err);
}

void request_free(struct request *request)
{
    arena_free(&request->arena);
    *request = (struct request){0};
}
