#include "runtime/result/result.h"

#include <signal.h>
#include <string.h>

#include "runtime/base/clock.h"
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
    if (code >= ERROR_SYSTEM)
        return STATUS_ERROR;
    return code >= ERROR_ROLE_DENIED ? STATUS_DENIED : STATUS_INVALID;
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

enum status status_named(const char *name)
{
    enum status status = STATUS_EXEC_FAILED;
    while (status > STATUS_ERROR && strcmp(status_name(status), name) != 0)
        status--;
    return status;
}

bool result_used_its_cpu_time(const struct result *result)
{
    uint64_t limit_ms = result->limits.value[LIMIT_CPU_TIME];
    return limit_ms && result->usage.cpu_ns / MILLISECOND >= limit_ms;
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
