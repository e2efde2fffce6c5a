#include "cmd/broker/parsers/address.h"

#include <string.h>

struct block {
    uint8_t prefix[12];
    unsigned bits;
};

static bool is_in(const uint8_t *address, const struct block *block)
{
    unsigned whole = block->bits / 8, rest = block->bits % 8;
    return memcmp(address, block->prefix, whole) == 0 &&
           (rest == 0 || (address[whole] ^ block->prefix[whole]) >> (8 - rest) == 0);
}

struct destination address_unwrapped(const struct destination *address)
{
    static const struct block nat64 = {{0x00, 0x64, 0xFF, 0x9B}, 96}, six_to_four = {{0x20, 0x02}, 16};
    uint8_t mapped[16] = {[10] = 0xFF, [11] = 0xFF};
    if (is_in(address->address, &nat64))
        memcpy(mapped + 12, address->address + 12, 4);
    else if (is_in(address->address, &six_to_four))
        memcpy(mapped + 12, address->address + 2, 4);
    else
        return *address;
    return destination_of_address(mapped, address->port);
}

bool address_is_public(const struct destination *address)
{
    /* 168.63.129.16 is where Azure's machines reach their host. */
    static const struct block special[] = {
        {{0}, 8},         {{10}, 8},       {{100, 64}, 10},   {{127}, 8},       {{168, 63, 129, 16}, 32},
        {{169, 254}, 16}, {{172, 16}, 12}, {{192, 0, 0}, 24}, {{192, 168}, 16}, {{198, 18}, 15},
        {{224}, 3},
    };
    /* `protocols` holds Teredo, which also wraps an IPv4 address, and other blocks that are not for hosts. */
    static const struct block global = {{0x20}, 3}, protocols = {{0x20, 0x01, 0x00}, 23};
    struct destination plain = address_unwrapped(address);
    if (!destination_is_ipv4(&plain))
        return is_in(plain.address, &global) && !is_in(plain.address, &protocols);
    for (size_t i = 0; i < COUNT_OF(special); i++)
        if (is_in(plain.address + 12, &special[i]))
            return false;
    return true;
}

bool address_is_listed(const struct destination *address, const struct destinations *ranges)
{
    for (size_t i = 0; i < ranges->count; i++) {
        struct destination *range = &ranges->items[i];
        if (range->prefix_bits > (destination_is_ipv4(range) ? 96 : 0) &&
            destination_is_within(address, &(struct destinations){range, 1}))
            return true;
    }
    return false;
}
