#include "cmd/broker/parsers/packets.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>

enum { HEADER_BYTES = 12, LABEL_MAX = 63, CLASS_INTERNET = 1, TTL_SECONDS = 60, IPV4_BYTES = 20, IPV6_BYTES = 40 };

static uint16_t read_16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

bool dns_query_parse(const char *bytes, size_t length, struct dns_query *query)
{
    const uint8_t *message = (const uint8_t *)bytes;
    *query = (struct dns_query){0};
    /* Only a standard query with one question is accepted. */
    if (length <= HEADER_BYTES || (message[2] & 0xF8) || read_16(message + 4) != 1)
        return false;
    size_t at = HEADER_BYTES, used = 0;
    bool plain = true;
    for (size_t label; (label = message[at++]);) {
        if (label > LABEL_MAX || at + label >= length || used + label + 1 >= sizeof(query->name))
            return false;
        if (used)
            query->name[used++] = '.';
        for (; label; label--, at++) {
            plain &= message[at] && message[at] != '.';
            query->name[used++] = (char)tolower(message[at]);
        }
    }
    if (at + 4 > length)
        return false;
    query->type = read_16(message + at);
    query->length = at + 4;
    if (!plain || !is_host_name(query->name) || read_16(message + at + 2) != CLASS_INTERNET)
        query->name[0] = '\0';
    return true;
}

void dns_append_reply(struct buffer *out, const char *bytes, const struct dns_query *query, enum dns_outcome outcome,
                      uint32_t address)
{
    /* The flags mark an authoritative reply from a server that offers recursion. */
    const uint8_t header[HEADER_BYTES - 2] = {0x84 | (bytes[2] & 1), 0x80 | outcome, 0, 1, 0, address != 0};
    const uint8_t record[] = {0xC0, HEADER_BYTES, 0, DNS_TYPE_A, 0, CLASS_INTERNET, 0, 0, 0, TTL_SECONDS, 0, 4};
    buffer_append(out, bytes, 2);
    buffer_append(out, header, sizeof(header));
    buffer_append(out, bytes + HEADER_BYTES, query->length - HEADER_BYTES);
    if (address) {
        buffer_append(out, record, sizeof(record));
        buffer_append(out, &(uint32_t){htonl(address)}, 4);
    }
}

bool packet_destination(const uint8_t *packet, size_t length, struct destination *destination)
{
    if (length < IPV4_BYTES)
        return false;
    bool is_6 = packet[0] >> 4 == 6;
    size_t header = is_6 ? IPV6_BYTES : (size_t)(packet[0] & 15) * 4;
    if (length < header + 4)
        return false;
    uint8_t mapped[16] = {[10] = 0xFF, [11] = 0xFF};
    memcpy(mapped + 12, packet + 16, 4);
    *destination = destination_of_address(is_6 ? packet + 24 : mapped, read_16(packet + header + 2));
    return true;
}
