#include "runtime/policy/request_write.h"

#include <fcntl.h>
#include <string.h>

#include "runtime/base/files.h"
#include "runtime/base/text.h"
#include "runtime/policy/attribute_fields.h"

struct writer {
    struct json json;
    const char *not_text; /* the first field that is not UTF-8 */
};

static void write_text(struct writer *writer, const char *field, const char *key, const char *text, size_t length)
{
    if (!writer->not_text && !utf8_is_valid(text, length))
        writer->not_text = field;
    json_bytes(&writer->json, key, text, length);
}

static void write_name(struct writer *writer, const char *key, const char *name)
{
    if (name)
        write_text(writer, key, key, name, strlen(name));
}

static void write_list(struct writer *writer, const char *key, bool present, const struct names *list)
{
    if (!present)
        return;
    json_list(&writer->json, key);
    for (size_t i = 0; i < list->count; i++)
        write_text(writer, key, NULL, list->items[i], strlen(list->items[i]));
    json_list_end(&writer->json);
}

static void write_contents(struct json *json, const char *text_key, const char *base64_key, struct bytes contents)
{
    if (utf8_is_valid(contents.data, contents.length) && !memchr(contents.data, 0, contents.length))
        json_bytes(json, text_key, contents.data, contents.length);
    else
        json_base64(json, base64_key, contents.data, contents.length);
}

static int write_files(struct writer *writer, const struct request *request, struct error *err)
{
    struct json *json = &writer->json;
    uint64_t total = 0;
    json_list(json, "files");
    for (size_t i = 0; i < request->file_count; i++) {
        const struct input_file *file = &request->files[i];
        AUTO_BUFFER struct buffer read = {0};
        if ((total += file->contents.length) > REQUEST_BYTES_MAX)
            return fail(err, ERROR_TOO_LARGE,
                        "files: a request to a server is at most %d MiB; put larger files into a session",
                        REQUEST_BYTES_MAX >> 20);
        if (file->host_path && read_file(AT_FDCWD, file->host_path, REQUEST_BYTES_MAX, &read, err) < 0)
            return -1;
        json_object(json, NULL);
        write_name(writer, "path", file->path);
        attributes_write(json, &file->attributes);
        if (file->type == FILE_DIRECTORY)
            json_bool(json, "directory", true);
        else if (file->type == FILE_LINK)
            write_name(writer, "link", file->contents.data);
        else
            write_contents(json, "text", "base64",
                           file->host_path ? (struct bytes){buffer_text(&read), read.length} : file->contents);
        json_object_end(json);
    }
    json_list_end(json);
    return 0;
}

static void write_maps(struct writer *writer, const struct request *request)
{
    struct json *json = &writer->json;
    json_object(json, "limits");
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++)
        if (request->limits.value[key])
            json_string(json, limit_name(key), LIMIT_TEXT(key, request->limits.value[key]));
    json_object_end(json);
    json_object(json, "env");
    for (size_t i = 0; i < request->env.count; i++) {
        const struct variable *variable = &request->env.items[i];
        if (!utf8_is_valid(variable->name, strlen(variable->name)))
            writer->not_text = "env";
        else
            write_text(writer, "env", variable->name, variable->value, strlen(variable->value));
    }
    json_object_end(json);
}

int request_write(struct buffer *out, const struct request *request, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct writer writer = {json_to_buffer(out, JSON_COMPACT)};
    struct names network = destinations_as_names(&arena, &request->network);
    json_object(&writer.json, NULL);
    write_name(&writer, "role", request->role);
    write_name(&writer, "tier", request->tier);
    write_name(&writer, "image", request->image);
    write_name(&writer, "language", request->language);
    write_name(&writer, "filename", request->filename);
    write_name(&writer, "key", request->key);
    write_name(&writer, "cwd", request->cwd);
    write_name(&writer, "user", request->user);
    if (request->tty.columns)
        terminal_size_write(&writer.json, "tty", request->tty);
    if (request->code.data)
        write_text(&writer, "code", "code", request->code.data, request->code.length);
    if (request->input.data)
        write_contents(&writer.json, "stdin", "stdin_base64", request->input);
    write_list(&writer, "args", request->has_args, &request->args);
    write_list(&writer, "interpreter_args", request->interpreter_args.count, &request->interpreter_args);
    write_list(&writer, "argv", request->has_argv, &request->argv);
    write_list(&writer, "collect", request->collect.count, &request->collect);
    write_list(&writer, "network", request->has_network, &network);
    write_list(&writer, "secrets", request->has_secrets, &request->secrets);
    write_maps(&writer, request);
    if (request->labels.text[0])
        labels_write(&writer.json, &request->labels);
    int outcome = write_files(&writer, request, err);
    if (outcome == 0)
        json_object_end(&writer.json);
    json_finish(&writer.json);
    if (outcome == 0 && writer.not_text)
        return fail(err, ERROR_INVALID_REQUEST, "%s: a server takes only UTF-8 here; convert it, or pass it as a file",
                    writer.not_text);
    return outcome;
}
