#include "server/protocol/descriptions.h"

void description_pack(struct buffer *out, const struct description *description)
{
    size_t start = record_begin(out);
    record_add_text(out, description->session_id);
    record_add_text(out, description->session_name);
    record_add_number(out, description->keeps_variables);
    record_add_text(out, description->role);
    record_add_text(out, description->tier);
    record_add_text(out, description->image);
    record_add_names(out, &description->languages);
    record_add_names(out, &description->network);
    record_add_names(out, &description->mounts);
    record_add_limits(out, &description->limits);
    record_add_limits(out, &description->max_limits);
    record_add_number(out, description->secret_count);
    for (size_t i = 0; i < description->secret_count; i++) {
        record_add_text(out, description->secrets[i].name);
        record_add_text(out, description->secrets[i].variable);
        record_add_number(out, description->secrets[i].is_route);
    }
    record_add_number(out, description->needs_approval);
    record_end(out, start);
}

int description_unpack(struct arena *arena, struct bytes *rest, struct description *description)
{
    struct record_reader reader = record_open(arena, rest);
    description->session_id = record_optional_text(&reader);
    description->session_name = record_optional_text(&reader);
    description->keeps_variables = record_number(&reader);
    description->role = record_text(&reader);
    description->tier = record_text(&reader);
    description->image = record_optional_text(&reader);
    description->languages = record_names(&reader);
    description->network = record_names(&reader);
    description->mounts = record_names(&reader);
    description->limits = record_limits(&reader);
    description->max_limits = record_limits(&reader);
    description->secret_count = record_count(&reader);
    description->secrets = arena_alloc(arena, description->secret_count + 1, sizeof(*description->secrets));
    for (size_t i = 0; i < description->secret_count; i++) {
        description->secrets[i].name = record_text(&reader);
        description->secrets[i].variable = record_optional_text(&reader);
        description->secrets[i].is_route = record_number(&reader);
    }
    description->needs_approval = record_number(&reader);
    return record_was_sound(&reader) ? 0 : -1;
}
