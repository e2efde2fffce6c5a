/*
 * Error reporting. A function that can fail returns -1 and fills in its caller's error. Each caller may then put its
 * own context in front of the message.
 */
#pragma once

#include <stdarg.h>

#include "runtime/base/memory.h"

/* The order matters: result.c tells `invalid`, `denied` and `error` apart by the three groups. */
enum error_code {
    ERROR_NONE,

    ERROR_INVALID_REQUEST,
    ERROR_INVALID_POLICY,
    ERROR_BAD_IMAGE,
    ERROR_TOO_LARGE,
    ERROR_NOT_FOUND,
    ERROR_WRONG_METHOD,
    ERROR_CONFLICT,
    ERROR_IS_DIRECTORY,
    ERROR_NOT_DIRECTORY,
    ERROR_NOT_PERMITTED,
    ERROR_NO_SPACE,
    ERROR_FILE_CHANGED,

    ERROR_ROLE_DENIED,
    ERROR_TIER_DENIED,
    ERROR_LIMIT_DENIED,
    ERROR_IMAGE_DENIED,
    ERROR_USER_DENIED,
    ERROR_NETWORK_DENIED,
    ERROR_SECRET_DENIED,
    ERROR_PORT_DENIED,
    ERROR_APPROVAL_DENIED,
    ERROR_PATH_EXPOSED,
    ERROR_UNKNOWN_CALLER,

    ERROR_SYSTEM,
    ERROR_UNSUPPORTED,
    ERROR_TIER_UNAVAILABLE,
    ERROR_SHARED_KERNEL,
    ERROR_SANDBOX_FAILED,
    ERROR_SECRET_UNAVAILABLE,
    ERROR_AUDIT_FAILED,
    ERROR_AUDIT_NOT_FORWARDED,
    ERROR_DELIVERY_FAILED,
    ERROR_BUSY,
    ERROR_SESSION_ENDED,
    ERROR_SERVER_UNAVAILABLE,
    ERROR_IMAGE_NOT_FOUND,
    ERROR_IMAGE_IN_USE,
    ERROR_INTERRUPTED,
    ERROR_RESULT_LOST,
    ERROR_PORT_CLOSED,
    ERROR_PORT_FAILED,

    ERROR_COMMAND_NOT_FOUND,
    ERROR_NOT_EXECUTABLE,
    ERROR_CANCELLED,
};

enum { ERROR_MESSAGE_MAX = 2048 };

/* The message is one line of valid UTF-8 with control characters escaped, whatever went into it. */
struct error {
    enum error_code code;
    char message[ERROR_MESSAGE_MAX];
};

const char *error_code_name(enum error_code code);
/* Returns ERROR_SYSTEM for an unknown name, such as one from a later version. */
enum error_code error_code_named(const char *name);

void error_set_list(struct error *err, enum error_code code, const char *format, va_list arguments);
void error_set(struct error *err, enum error_code code, const char *format, ...) PRINTF_LIKE(3);
void error_set_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2);
void error_prefix(struct error *err, enum error_code code, const char *format, ...) PRINTF_LIKE(3);

/* These are macros so that compilers and analysers can see that their value is -1. */
#define fail(err, code, ...) (error_set((err), (code), __VA_ARGS__), -1)
/* Fails with ERROR_SYSTEM, and with errno's text after the message. errno is preserved. */
#define fail_errno(err, ...) (error_set_errno((err), __VA_ARGS__), -1)
/* Puts "CONTEXT: " before the message. */
#define fail_within(err, ...) (error_prefix((err), (err)->code, __VA_ARGS__), -1)
/* Like fail_within, but it also changes the code. */
#define fail_as(err, code, ...) (error_prefix((err), (code), __VA_ARGS__), -1)
