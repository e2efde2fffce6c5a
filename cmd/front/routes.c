#include "cmd/front/routes.h"

#include <string.h>

/* In a pattern, `*` is one part of the path and `+` all the rest. */
static const struct {
    const char *method, *pattern;
    uint32_t operation;
} routes[] = {
    {"POST", "/v1/run", API_RUN},
    {"DELETE", "/v1/runs/*", API_CANCEL},
    {"DELETE", "/v1/keys/+", API_CANCEL},
    {"POST", "/v1/sessions", API_CREATE_SESSION},
    {"GET", "/v1/sessions", API_LIST_SESSIONS},
    {"DELETE", "/v1/sessions/*", API_END_SESSION},
    {"POST", "/v1/sessions/*/run", API_SESSION_RUN},
    {"GET", "/v1/sessions/*/files/+", API_GET_FILE},
    {"PUT", "/v1/sessions/*/files/+", API_PUT_FILE},
    {"GET", "/v1/roles/*", API_DESCRIBE_ROLE},
    {"GET", "/metrics", API_METRICS},
    {"GET", "/readyz", API_READY},
    {"GET", "/healthz", API_HEALTH},
    {"GET", "/openapi.json", API_OPENAPI},
};

static bool matches(const char *pattern, const char *url, struct request_message *message)
{
    message->target[0] = message->path[0] = '\0';
    for (; *pattern; pattern++) {
        char *part = *pattern == '*' ? message->target : *pattern == '+' ? message->path : NULL;
        size_t length = !part ? 1 : part == message->target ? strcspn(url, "/") : strlen(url);
        if (part ? length == 0 || length >= (part == message->target ? sizeof(message->target) : sizeof(message->path))
                 : *url != *pattern)
            return false;
        if (part)
            *(char *)mempcpy(part, url, length) = '\0';
        url += length;
    }
    return *url == '\0';
}

int route_find(const char *method, const char *url, struct request_message *message, struct buffer *allowed,
               struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        if (!matches(routes[i].pattern, url, message))
            continue;
        message->operation = routes[i].operation;
        if (strcmp(method, routes[i].method) == 0)
            return 0;
        buffer_format(allowed, "%s%s", allowed->length ? ", " : "", routes[i].method);
    }
    if (allowed->length)
        return fail(err, ERROR_WRONG_METHOD, "%.200s takes %s, not %.20s", url, allowed->data, method);
    return fail(err, ERROR_NOT_FOUND, "there is no route %.200s; /openapi.json lists them", url);
}

bool operation_takes_json(uint32_t operation)
{
    return operation == API_RUN || operation == API_SESSION_RUN || operation == API_CREATE_SESSION;
}
