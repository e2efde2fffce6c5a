#include "server/protocol/status_label.h"

unsigned status_label(enum error_code failure)
{
    static const unsigned by_code[] = {
        [ERROR_NONE] = 200,
        [ERROR_UNKNOWN_CALLER] = 401,
        [ERROR_NOT_FOUND] = 404,
        [ERROR_WRONG_METHOD] = 405,
        [ERROR_CONFLICT] = 409,
        [ERROR_IS_DIRECTORY] = 409,
        [ERROR_NOT_DIRECTORY] = 409,
        [ERROR_NOT_PERMITTED] = 403,
        [ERROR_NO_SPACE] = 409,
        [ERROR_FILE_CHANGED] = 409,
        [ERROR_SESSION_ENDED] = 410,
        [ERROR_TOO_LARGE] = 413,
        [ERROR_BUSY] = 429,
        [ERROR_PORT_CLOSED] = 502,
        [ERROR_PORT_FAILED] = 502,
        [ERROR_TIER_UNAVAILABLE] = 503,
        [ERROR_SERVER_UNAVAILABLE] = 503,
    };
    if (failure < COUNT_OF(by_code) && by_code[failure])
        return by_code[failure];
    switch (status_of_error(failure)) {
    case STATUS_INVALID:
        return 400;
    case STATUS_DENIED:
        return 403;
    case STATUS_ERROR:
        return 500;
    default:
        return 200;
    }
}

enum error_code result_failure(const struct result *result)
{
    if (result->status != STATUS_ERROR && result->status != STATUS_INVALID && result->status != STATUS_DENIED)
        return ERROR_NONE;
    return result->error.code != ERROR_NONE ? result->error.code : ERROR_SYSTEM;
}
