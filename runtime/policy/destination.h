/* Entries of a `network` list: a name, a `*.` wildcard or an address range, each with a port. */
#pragma once

#include "runtime/base/field.h"

enum destination_kind { DESTINATION_NAME, DESTINATION_WILDCARD, DESTINATION_RANGE };

struct destination {
    const char *text; /* as written */
    enum destination_kind kind;
    const char *name;    /* lower case; for a wildcard, from its first dot */
    uint8_t address[16]; /* IPv4 in its mapped form */
    unsigned prefix_bits;
    uint16_t port;
};

struct destinations {
    struct destination *items;
    size_t count;
};

int destination_read(const struct field *field, struct destination *destination, struct error *err);
int destinations_read(const struct field *field, struct destinations *list, struct error *err);
/* Whether one entry of `allowed` covers everything that `wanted` does. */
bool destination_is_within(const struct destination *wanted, const struct destinations *allowed);
struct names destinations_as_names(struct arena *arena, const struct destinations *list);
bool is_host_name(const char *name);
