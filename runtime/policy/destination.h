/* Entries of a `network` list: a name, a `*.` wildcard or an address range, each with a port. */
#pragma once

#include "runtime/base/field.h"

enum { HOST_BYTES_MAX = 256 };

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
/* Parses one name or address in a URL's syntax, such as a.example, 10.0.0.1:80 or [fd00::1]. `port` is the default. */
bool destination_of_authority(struct arena *arena, const char *text, uint16_t port, struct destination *destination);
struct destination destination_of_address(const uint8_t address[16], uint16_t port);
bool destination_is_ipv4(const struct destination *range);
/* The name or single address, without brackets or port. The text lasts until the end of the enclosing block. */
#define HOST_TEXT(destination) destination_host((char[48]){0}, (destination))
const char *destination_host(char out[48], const struct destination *destination);
/* Returns whether one entry of `allowed` covers everything that `wanted` does. */
bool destination_is_within(const struct destination *wanted, const struct destinations *allowed);
struct names destinations_as_names(struct arena *arena, const struct destinations *list);
bool is_host_name(const char *name);
