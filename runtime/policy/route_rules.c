#include "runtime/policy/route_rules.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/text.h"

enum { DECODINGS_MAX = 3 };

/* Returns whether anything was decoded. A NUL becomes another control character, so that it is refused like them. */
static bool decode_once(char *path)
{
    char *to = path;
    const char *from = path;
    for (; *from; to++) {
        if (from[0] == '%' && isxdigit((unsigned char)from[1]) && isxdigit((unsigned char)from[2])) {
            long byte = strtol((char[]){from[1], from[2], 0}, NULL, 16);
            *to = (char)(byte ? byte : 1);
            from += 3;
        } else {
            *to = *from++;
        }
    }
    *to = '\0';
    return to != from;
}

/* Some servers drop what follows a `;` in a segment, and some its trailing dots and spaces. */
static bool has_only_plain_segments(const char *path)
{
    for (const char *at = path; *at; at++) {
        if ((unsigned char)*at < ' ' || *at == '\\' || (at[0] == '%' && tolower((unsigned char)at[1]) == 'u'))
            return false;
        if (at[0] == '/' && at[1] && strspn(at + 1, ". ") >= strcspn(at + 1, "/;?#"))
            return false;
    }
    return utf8_is_valid(path, strlen(path));
}

bool route_path_is_plain(const char *target)
{
    if (target[0] != '/' || !is_header_text(target) || strpbrk(target, " #"))
        return false;
    AUTO_FREE char *path = xformat("%.*s", (int)strcspn(target, "?"), target);
    for (int round = 0; round <= DECODINGS_MAX && has_only_plain_segments(path); round++)
        if (!decode_once(path))
            return true;
    return false;
}

bool route_allows_method(const struct route *route, const char *method)
{
    /* TRACE and TRACK would echo the request back to the job, including the secret. */
    for (const char *const *never = KEYS("TRACE", "TRACK", "CONNECT"); *never; never++)
        if (strcasecmp(method, *never) == 0)
            return false;
    return route->methods.count == 0 || names_contain(&route->methods, method);
}

bool route_allows_path(const struct route *route, const char *target)
{
    bool listed = route->paths.count == 0;
    for (size_t i = 0; i < route->paths.count; i++) {
        const char *prefix = route->paths.items[i];
        size_t length = strlen(prefix);
        listed |= starts_with(target, prefix) && (prefix[length - 1] == '/' || strchr("/?", target[length]));
    }
    return listed && route_path_is_plain(target);
}

bool route_drops_header(const char *name)
{
    static const char *const dropped[] = {
        "host",           "connection",    "keep-alive",       "te",    "trailer",  "transfer-encoding", "upgrade",
        "content-length", "expect",        "accept-encoding",  "range", "if-range", "request-range",     "forwarded",
        "x-host",         "x-rewrite-url", "x-method-override"};
    static const char *const families[] = {"proxy-", "x-forwarded-", "x-original-", "x-http-method"};
    /* To a server that turns headers into variables, `_` and `-` are the same. */
    AUTO_FREE char *plain = xformat("%s", name);
    for (char *at = plain; *at; at++)
        *at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(dropped); i++)
        found |= strcmp(plain, dropped[i]) == 0;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        found |= starts_with(plain, families[i]);
    return found;
}
