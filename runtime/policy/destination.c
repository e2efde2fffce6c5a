#include "runtime/policy/destination.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/text.h"

enum { DESTINATIONS_MAX = 1000, HOST_NAME_BYTES_MAX = 253, LABEL_MAX = 63, IPV4_OFFSET_BITS = 96 };

static bool read_number(const char *text, unsigned long max, unsigned long *number)
{
    size_t digits = strspn(text, "0123456789");
    *number = strtoul(text, NULL, 10);
    return digits > 0 && digits <= 5 && !text[digits] && *number <= max;
}

bool is_host_name(const char *name)
{
    if (strlen(name) > HOST_NAME_BYTES_MAX)
        return false;
    for (;;) {
        size_t length = 0;
        while (isalnum((unsigned char)name[length]) || name[length] == '-' || name[length] == '_')
            length++;
        if (length == 0 || length > LABEL_MAX || (name[length] && name[length] != '.'))
            return false;
        /* Resolvers treat "10.1" and "0x7f" as addresses, and no top-level domain begins with a digit. */
        if (!name[length])
            return !isdigit((unsigned char)name[0]);
        name += length + 1;
    }
}

static bool read_range(char *host, struct destination *destination)
{
    char *address = strsep(&host, "/");
    unsigned long bits = 128, offset = 0;
    if (inet_pton(AF_INET, address, destination->address + 12) == 1) {
        destination->address[10] = destination->address[11] = 0xFF;
        offset = IPV4_OFFSET_BITS;
        bits = 32;
    } else if (inet_pton(AF_INET6, address, destination->address) != 1) {
        return false;
    }
    if (host && !read_number(host, bits, &bits))
        return false;
    destination->kind = DESTINATION_RANGE;
    destination->prefix_bits = (unsigned)(offset + bits);
    return true;
}

static bool read_host(struct arena *arena, char *host, struct destination *destination)
{
    char *closing = strchr(host, ']');
    if (host[0] == '[' && closing) {
        /* Both [fd00::/8] and [fd00::]/8 are in use. */
        memmove(closing, closing + 1, strlen(closing));
        return strchr(host, ':') && read_range(host + 1, destination);
    }
    if (strchr(host, ':'))
        return false;
    if (read_range(arena_string(arena, host), destination))
        return true;

    size_t length = strlen(host);
    for (size_t i = 0; i < length; i++)
        host[i] = (char)tolower((unsigned char)host[i]);
    if (length > 1 && host[length - 1] == '.')
        host[length - 1] = '\0';
    bool wildcard = starts_with(host, "*.");
    destination->kind = wildcard ? DESTINATION_WILDCARD : DESTINATION_NAME;
    destination->name = host + wildcard;
    return is_host_name(wildcard ? host + 2 : host);
}

int destination_read(const struct field *field, struct destination *destination, struct error *err)
{
    *destination = (struct destination){.text = ""};
    if (field_name(field, &destination->text, err) < 0)
        return -1;
    char *host = arena_string(field->document->arena, destination->text);
    char *colon = strrchr(host, ':');
    unsigned long port = 0;
    if (colon)
        *colon = '\0';
    if (!colon || !read_number(colon + 1, UINT16_MAX, &port) || port == 0 ||
        !read_host(field->document->arena, host, destination))
        return field_fail(field, err,
                          "cannot read \"%.200s\"; write a host and a port, as in api.example.com:443, "
                          "*.example.com:443, 10.1.0.0/16:5432 or [fd00::/8]:443",
                          destination->text);
    destination->port = (uint16_t)port;
    return 0;
}

int destinations_read(const struct field *field, struct destinations *list, struct error *err)
{
    if (field_list(field, DESTINATIONS_MAX, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(field); i++) {
        struct field item = field_at(field, i);
        if (destination_read(&item, ARENA_PUSH(field->document->arena, list->items, list->count), err) < 0)
            return -1;
    }
    return 0;
}

bool destination_of_authority(struct arena *arena, const char *text, uint16_t port, struct destination *destination)
{
    char *host = arena_string(arena, text), *colon = strrchr(host, ':');
    unsigned long number = port;
    *destination = (struct destination){.text = text};
    if (colon && !strchr(colon, ']')) {
        *colon = '\0';
        if (!read_number(colon + 1, UINT16_MAX, &number))
            return false;
    }
    destination->port = (uint16_t)number;
    const char *closing = strchr(host, ']');
    return number > 0 && !strpbrk(host, "*/") && (!closing || !closing[1]) && read_host(arena, host, destination);
}

struct destination destination_of_address(const uint8_t address[16], uint16_t port)
{
    struct destination destination = {.text = "", .kind = DESTINATION_RANGE, .prefix_bits = 128, .port = port};
    memcpy(destination.address, address, sizeof(destination.address));
    return destination;
}

const char *destination_host(char out[48], const struct destination *destination)
{
    if (destination->kind != DESTINATION_RANGE)
        return destination->name;
    return destination_is_ipv4(destination) ? inet_ntop(AF_INET, destination->address + 12, out, 48)
                                            : inet_ntop(AF_INET6, destination->address, out, 48);
}

bool destination_is_ipv4(const struct destination *range)
{
    static const uint8_t mapped[12] = {[10] = 0xFF, [11] = 0xFF};
    return range->prefix_bits >= IPV4_OFFSET_BITS && memcmp(range->address, mapped, sizeof(mapped)) == 0;
}

static bool range_covers(const struct destination *outer, const struct destination *inner)
{
    if (inner->prefix_bits < outer->prefix_bits || destination_is_ipv4(inner) != destination_is_ipv4(outer))
        return false;
    for (unsigned bit = 0; bit < outer->prefix_bits; bit++)
        if ((outer->address[bit / 8] ^ inner->address[bit / 8]) & (0x80 >> bit % 8))
            return false;
    return true;
}

static bool covers(const struct destination *outer, const struct destination *inner)
{
    if (outer->port != inner->port || (outer->kind == DESTINATION_RANGE) != (inner->kind == DESTINATION_RANGE))
        return false;
    if (outer->kind == DESTINATION_RANGE)
        return range_covers(outer, inner);
    if (outer->kind == DESTINATION_NAME)
        return strcmp(outer->name, inner->name) == 0;
    size_t outer_length = strlen(outer->name), inner_length = strlen(inner->name);
    return inner_length >= outer_length && strcmp(inner->name + inner_length - outer_length, outer->name) == 0;
}

bool destination_is_within(const struct destination *wanted, const struct destinations *allowed)
{
    for (size_t i = 0; i < allowed->count; i++)
        if (covers(&allowed->items[i], wanted))
            return true;
    return false;
}

struct names destinations_as_names(struct arena *arena, const struct destinations *list)
{
    struct names names = {0};
    for (size_t i = 0; i < list->count; i++)
        names_add(arena, &names, list->items[i].text);
    return names;
}
