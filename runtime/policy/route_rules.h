/* Decides which HTTP requests a route forwards. These are pure functions. */
#pragma once

#include "runtime/policy/egress_settings.h"

/* Returns whether every server reads the target's path literally: it has no `..` or `//`, in any encoding. */
bool route_path_is_plain(const char *target);
bool route_allows_method(const struct route *route, const char *method);
/* A prefix matches whole segments: /v1 covers /v1 and /v1/a, but not /v10. */
bool route_allows_path(const struct route *route, const char *target);
/* Returns true for hop-by-hop headers, and for those that could bypass the route's restrictions or the masking. */
bool route_drops_header(const char *name);
