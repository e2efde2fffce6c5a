/* What a caller is told about a role or a session. Each is one record, and a list of sessions is a run of them. */
#pragma once

#include "server/protocol/record.h"

struct secret_description {
    const char *name, *variable;
    bool is_route;
};

struct description {
    const char *session_id, *session_name; /* NULL for a role; a session need not have a name */
    bool keeps_variables;
    const char *role, *tier, *image;
    struct names languages, network, mounts;
    struct limits limits, max_limits;
    struct secret_description *secrets;
    size_t secret_count;
    bool needs_approval;
};

void description_pack(struct buffer *out, const struct description *description);
/* Takes one off `*rest`. It lives in the arena. Fails if it is malformed. */
int description_unpack(struct arena *arena, struct bytes *rest, struct description *description);
