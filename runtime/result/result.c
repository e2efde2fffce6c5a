#include "runtime/result/result.h"

#include <signal.h>
#include <string.h>

#include "runtime/policy/attribute_fields.h"
#include "runtime/result/wording.h"
#include "runtime/wire/layout.h"

void result_begin(struct result *result)
{
    *result = (struct result){0};
    random_id(result->id);
}

void result_use_disk(struct result *result, const struct state *state)
{
    result->streams[0].kept.state = result->streams[1].kept.state = result->contents.state = state;
}

enum status status_of_error(enum error_code code)
{
    if (code == ERROR_CANCELLED)
        return STATUS_CANCELLED;
    if (code == ERROR_COMMAND_NOT_FOUND || code == ERROR_NOT_EXECUTABLE)
        return STATUS_EXEC_FAILED;
    return code >= ERROR_SYSTEM ? STATUS_ERROR : code >= ERROR_ROLE_DENIED ? STATUS_DENIED : STATUS_INVALID;
}

void result_fail(struct result *result, const struct error *err)
{
    result->status = status_of_error(err->code);
    result->error = result->status == STATUS_CANCELLED ? (struct error){0} : *err;
}

void result_free(struct result *result)
{
    spool_free(&result->contents);
    spool_free(&result->streams[0].kept);
    spool_free(&result->streams[1].kept);
    arena_free(&result->arena);
}

const char *status_name(enum status status)
{
    static const char *const names[] = {
        [STATUS_ERROR] = "error",
        [STATUS_INVALID] = "invalid",
        [STATUS_DENIED] = "denied",
        [STATUS_EXITED] = "exited",
        [STATUS_SIGNALED] = "signaled",
        [STATUS_TIMEOUT] = "timeout",
        [STATUS_OUT_OF_MEMORY] = "out_of_memory",
        [STATUS_CANCELLED] = "cancelled",
        [STATUS_EXEC_FAILED] = "exec_failed",
    };
    return names[status];
}

int result_exit_code(const struct result *result)
{
    switch (result->status) {
    case STATUS_EXITED:
        return result->exit_code;
    case STATUS_SIGNALED:
        return EXIT_SIGNAL_BASE + result->signal;
    case STATUS_TIMEOUT:
        return EXIT_TIMEOUT;
    case STATUS_OUT_OF_MEMORY:
        return EXIT_OUT_OF_MEMORY;
    case STATUS_CANCELLED:
        return EXIT_CANCELLED;
    case STATUS_EXEC_FAILED:
        return result->error.code == ERROR_COMMAND_NOT_FOUND ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
    default:
        return EXIT_CANNOT_RUN;
    }
}

const char *signal_name(char out[16], int number)
{
    const char *abbreviation = number == SIGIO ? "IO" : sigabbrev_np(number);
    if (abbreviation)
        snprintf(out, 16, "SIG%s", abbreviation);
    else if (number > SIGRTMIN)
        snprintf(out, 16, "SIGRTMIN+%d", (number - SIGRTMIN) & 63);
    else
        snprintf(out, 16, number == SIGRTMIN ? "SIGRTMIN" : "SIG%d", number & 63);
    return out;
}

void result_write_verdict(struct json *json, const struct result *result)
{
    json_string(json, "status", status_name(result->status));
    if (result->status == STATUS_EXITED)
        json_integer(json, "exit_code", result->exit_code);
    else
        json_null(json, "exit_code");
    json_string(json, "signal", result->status == STATUS_SIGNALED ? SIGNAL_NAME(result->signal) : NULL);
}

void result_write_placement(struct json *json, const struct result *result)
{
    json_string(json, "role", result->role);
    json_string(json, "tier", result->tier);
    json_string(json, "runtime_class", result->runtime_class);
    json_string(json, "backend", result->backend);
    json_string(json, "image", result->image);
    AUTO_FREE char *digest = result->image_digest.hex[0] ? xformat(DIGEST_PREFIX "%s", result->image_digest.hex) : NULL;
    json_string(json, "image_digest", digest);
}

void result_write_usage(struct json *json, const struct result *result)
{
    json_object(json, "usage");
    json_thousandths(json, "setup_ms", (uint64_t)result->usage.setup_ns / 1000);
    json_thousandths(json, "wall_ms", (uint64_t)result->usage.wall_ns / 1000);
    json_thousandths(json, "cpu_ms", result->usage.cpu_ns / 1000);
    json_integer(json, "peak_memory_bytes", (int64_t)result->usage.peak_memory_bytes);
    json_object_end(json);
}

void result_write_error(struct json *json, const struct error *error)
{
    if (error->code == ERROR_NONE) {
        json_null(json, "error");
        return;
    }
    json_object(json, "error");
    json_string(json, "code", error_code_name(error->code));
    json_string(json, "message", error->message);
    json_object_end(json);
}

static void write_stream(struct json *json, const char *name, const struct output_stream *stream)
{
    CLEANUP(arena_free) struct arena keys = {0};
    struct bytes kept = spool_whole(&stream->kept);
    json_long_text(json, name, kept);
    if (!bytes_are_utf8(kept))
        json_long_base64(json, arena_format(&keys, "%s_base64", name), kept);
    json_integer(json, arena_format(&keys, "%s_bytes", name), (int64_t)stream->cap.total);
    json_bool(json, arena_format(&keys, "%s_truncated", name), output_cap_is_cut(&stream->cap));
}

static void write_contents(struct json *json, struct bytes contents)
{
    /* As text each NUL takes six bytes, and a sparse file has nothing else. */
    bool is_bulky = contents.length > (1 << 20) && bytes_have_nul(contents);
    if (!is_bulky && bytes_are_utf8(contents))
        json_long_text(json, "text", contents);
    else
        json_long_base64(json, "base64", contents);
}

static void write_files(struct json *json, const struct result *result)
{
    json_list(json, "files");
    for (size_t i = 0; i < result->file_count; i++) {
        const struct output_file *file = &result->files[i];
        json_object(json, NULL);
        json_string(json, "path", file->path);
        json_integer(json, "bytes", (int64_t)file->size);
        attributes_write(json, &file->attributes);
        if (attributes_are_executable(&file->attributes))
            json_bool(json, "executable", true);
        if (bytes_are_present(file->contents))
            write_contents(json, file->contents);
        json_object_end(json);
    }
    json_list_end(json);

    json_list(json, "directories");
    for (size_t i = 0; i < result->directory_count; i++) {
        json_object(json, NULL);
        json_string(json, "path", result->directories[i].path);
        attributes_write(json, &result->directories[i].attributes);
        json_object_end(json);
    }
    json_list_end(json);

    json_list(json, "skipped_files");
    for (size_t i = 0; i < result->skipped_count; i++) {
        json_object(json, NULL);
        json_string(json, "path", result->skipped[i].path);
        json_string(json, "reason", result->skipped[i].reason);
        if (result->skipped[i].link)
            json_string(json, "link", result->skipped[i].link);
        if (result->skipped[i].attributes.has_mtime)
            json_integer(json, "bytes", (int64_t)result->skipped[i].size);
        attributes_write(json, &result->skipped[i].attributes);
        json_object_end(json);
    }
    json_list_end(json);
}

void result_write(struct json *json, const struct result *result)
{
    json_object(json, NULL);
    json_string(json, "id", result->id);
    result_write_verdict(json, result);
    write_stream(json, "stdout", &result->streams[0]);
    write_stream(json, "stderr", &result->streams[1]);
    json_integer(json, "masked", (int64_t)(result->streams[0].masked + result->streams[1].masked));
    write_files(json, result);
    result_write_placement(json, result);
    json_bool(json, "warm", result->warm);
    if (result->in_session)
        json_bool(json, "state_lost", result->state_lost);
    if (result->limits.value[LIMIT_TIMEOUT])
        limits_write(json, "limits", &result->limits);
    else
        json_null(json, "limits");
    result_write_usage(json, result);
    connection_log_write(json, result->network, result->broker_lost);
    result_write_error(json, &result->error);
    result_write_notes(json, result);
    json_object_end(json);
}
