/* Which requests a route passes on. Pure functions. */
#pragma once

#include "runtime/policy/egress_settings.h"

/* Whether every server takes this target's path to mean what it says: no `..` or `//`, in any spelling. */
bool route_path_is_plain(const char *target);
bool route_allows_method(const struct route *route, const char *method);
/* A prefix counts whole segments: /v1 covers /v1 and /v1/a, but not /v10. */
bool route_allows_path(const struct route *route, const char *target);
/* Headers of one hop, and those that could get round the restrictions or the masking. */
bool route_drops_header(const char *name);
