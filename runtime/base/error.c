#include "runtime/base/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/text.h"

static const char *const code_names[] = {
    [ERROR_NONE] = "none",
    [ERROR_INVALID_REQUEST] = "invalid_request",
    [ERROR_INVALID_POLICY] = "invalid_policy",
    [ERROR_BAD_IMAGE] = "bad_image",
    [ERROR_TOO_LARGE] = "too_large",
    [ERROR_ROLE_DENIED] = "role_denied",
    [ERROR_TIER_DENIED] = "tier_denied",
    [ERROR_LIMIT_DENIED] = "limit_denied",
    [ERROR_IMAGE_DENIED] = "image_denied",
    [ERROR_USER_DENIED] = "user_denied",
    [ERROR_NETWORK_DENIED] = "network_denied",
    [ERROR_SECRET_DENIED] = "secret_denied",
    [ERROR_PORT_DENIED] = "port_denied",
    [ERROR_APPROVAL_DENIED] = "approval_denied",
    [ERROR_PATH_EXPOSED] = "path_exposed",
    [ERROR_SYSTEM] = "system_error",
    [ERROR_UNSUPPORTED] = "unsupported",
    [ERROR_TIER_UNAVAILABLE] = "tier_unavailable",
    [ERROR_SHARED_KERNEL] = "shared_kernel",
    [ERROR_SANDBOX_FAILED] = "sandbox_failed",
    [ERROR_SECRET_UNAVAILABLE] = "secret_unavailable",
    [ERROR_AUDIT_FAILED] = "audit_failed",
    [ERROR_AUDIT_NOT_FORWARDED] = "audit_not_forwarded",
    [ERROR_DELIVERY_FAILED] = "delivery_failed",
    [ERROR_IMAGE_NOT_FOUND] = "image_not_found",
    [ERROR_IMAGE_IN_USE] = "image_in_use",
    [ERROR_INTERRUPTED] = "interrupted",
    [ERROR_RESULT_LOST] = "result_lost",
    [ERROR_PORT_CLOSED] = "port_closed",
    [ERROR_PORT_FAILED] = "port_failed",
    [ERROR_NOT_FOUND] = "not_found",
    [ERROR_WRONG_METHOD] = "wrong_method",
    [ERROR_CONFLICT] = "conflict",
    [ERROR_IS_DIRECTORY] = "is_directory",
    [ERROR_NOT_DIRECTORY] = "not_directory",
    [ERROR_NOT_PERMITTED] = "not_permitted",
    [ERROR_NO_SPACE] = "no_space",
    [ERROR_FILE_CHANGED] = "file_changed",
    [ERROR_UNKNOWN_CALLER] = "unknown_caller",
    [ERROR_BUSY] = "busy",
    [ERROR_SESSION_ENDED] = "session_ended",
    [ERROR_SERVER_UNAVAILABLE] = "server_unavailable",
    [ERROR_COMMAND_NOT_FOUND] = "command_not_found",
    [ERROR_NOT_EXECUTABLE] = "not_executable",
    [ERROR_CANCELLED] = "cancelled",
};

const char *error_code_name(enum error_code code)
{
    return code_names[code];
}

enum error_code error_code_named(const char *name)
{
    for (enum error_code code = ERROR_NONE + 1; code <= ERROR_CANCELLED; code++)
        if (strcmp(code_names[code], name) == 0)
            return code;
    return ERROR_SYSTEM;
}

static void compose(struct error *err, enum error_code code, const char *format, va_list arguments, const char *cause)
{
    int saved_errno = errno;
    char raw[ERROR_MESSAGE_MAX];
    vsnprintf(raw, sizeof(raw), format, arguments);
    size_t used = strlen(raw);
    if (cause[0] && snprintf(raw + used, sizeof(raw) - used, ": %s", cause) < 0)
        raw[used] = '\0';
    text_make_printable(err->message, sizeof(err->message), raw);
    err->code = code;
    errno = saved_errno;
}

void error_set_list(struct error *err, enum error_code code, const char *format, va_list arguments)
{
    compose(err, code, format, arguments, "");
}

void error_set(struct error *err, enum error_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, code, format, arguments, "");
    va_end(arguments);
}

void error_set_errno(struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, ERROR_SYSTEM, format, arguments, strerror(errno));
    va_end(arguments);
}

void error_prefix(struct error *err, enum error_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, code, format, arguments, err->message);
    va_end(arguments);
}
