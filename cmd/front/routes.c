#include "cmd/front/routes.h"

#include <string.h>

/* In a pattern, `*` and `%` are each one part of the path, and `+` all the rest. So is `~`, which may also be empty. */
static const struct {
    const char *method, *pattern;
    uint32_t operation;
    bool interactive;
} routes[] = {
    {"POST", "/v1/run", API_RUN},
    {"POST", "/v1/run/interactive", API_RUN, .interactive = true},
    {"POST", "/v1/batch", API_BATCH},
    {"POST", "/v1/runs/*/stdin", API_RUN_STDIN},
    {"POST", "/v1/runs/*/resize", API_RESIZE_RUN},
    {"GET", "/v1/runs", API_LIST_RUNS},
    {"DELETE", "/v1/runs/*", API_CANCEL},
    {"DELETE", "/v1/keys/+", API_CANCEL},
    {"POST", "/v1/sessions", API_CREATE_SESSION},
    {"GET", "/v1/sessions", API_LIST_SESSIONS},
    {"GET", "/v1/sessions/*", API_GET_SESSION},
    {"PATCH", "/v1/sessions/*", API_CHANGE_SESSION},
    {"DELETE", "/v1/sessions/*", API_END_SESSION},
    {"POST", "/v1/sessions/*/pause", API_PAUSE_SESSION},
    {"POST", "/v1/sessions/*/resume", API_RESUME_SESSION},
    {"POST", "/v1/sessions/*/fork", API_FORK_SESSION},
    {"POST", "/v1/sessions/*/snapshots", API_MAKE_SNAPSHOT},
    {"GET", "/v1/snapshots", API_LIST_SNAPSHOTS},
    {"DELETE", "/v1/snapshots/*", API_DELETE_SNAPSHOT},
    {"POST", "/v1/sessions/*/run", API_SESSION_RUN},
    {"POST", "/v1/sessions/*/run/interactive", API_SESSION_RUN, .interactive = true},
    {"POST", "/v1/sessions/*/processes", API_START_PROCESS},
    {"GET", "/v1/sessions/*/processes", API_LIST_PROCESSES},
    {"GET", "/v1/sessions/*/processes/%", API_GET_PROCESS},
    {"DELETE", "/v1/sessions/*/processes/%", API_KILL_PROCESS},
    {"GET", "/v1/sessions/*/processes/%/output", API_PROCESS_OUTPUT},
    {"POST", "/v1/sessions/*/processes/%/stdin", API_PROCESS_STDIN},
    {"POST", "/v1/sessions/*/processes/%/signal", API_SIGNAL_PROCESS},
    {"POST", "/v1/sessions/*/processes/%/resize", API_RESIZE_PROCESS},
    {"GET", "/v1/sessions/*/files/~", API_GET_FILE},
    {"PUT", "/v1/sessions/*/files/~", API_PUT_FILE},
    {"POST", "/v1/sessions/*/files/~", API_CHANGE_FILE},
    {"DELETE", "/v1/sessions/*/files/~", API_CHANGE_FILE},
    {"GET", "/v1/roles/*", API_DESCRIBE_ROLE},
    {"GET", "/metrics", API_METRICS},
    {"GET", "/readyz", API_READY},
    {"GET", "/healthz", API_HEALTH},
    {"GET", "/openapi.json", API_OPENAPI},
};

/* Copies the URL's next `length` bytes, and moves past them. */
static bool take_part(const char **url, size_t length, char *out, size_t size)
{
    if (length == 0 || length >= size)
        return false;
    *(char *)mempcpy(out, *url, length) = '\0';
    *url += length;
    return true;
}

static bool matches(const char *pattern, const char *url, struct request_message *message)
{
    bool fits = true;
    message->target[0] = message->path[0] = '\0';
    for (; fits && *pattern; pattern++) {
        if (*pattern == '*')
            fits = take_part(&url, strcspn(url, "/"), message->target, sizeof(message->target));
        else if (*pattern == '%')
            fits = take_part(&url, strcspn(url, "/"), message->path, sizeof(message->path));
        else if (*pattern == '~' && !*url)
            continue;
        else if (*pattern == '+' || *pattern == '~')
            fits = take_part(&url, strlen(url), message->path, sizeof(message->path));
        else
            fits = *url++ == *pattern;
    }
    return fits && *url == '\0';
}

int route_find(const char *method, const char *url, struct request_message *message, struct buffer *allowed,
               struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        if (!matches(routes[i].pattern, url, message))
            continue;
        message->operation = routes[i].operation;
        message->interactive = routes[i].interactive;
        message->streaming |= routes[i].interactive;
        if (strcmp(method, routes[i].method) == 0)
            return 0;
        buffer_format(allowed, "%s%s", allowed->length ? ", " : "", routes[i].method);
    }
    if (allowed->length)
        return fail(err, ERROR_WRONG_METHOD, "%.200s takes %s, not %.20s", url, allowed->data, method);
    return fail(err, ERROR_NOT_FOUND, "there is no route %.200s; /openapi.json lists them", url);
}
