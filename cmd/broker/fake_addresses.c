#include "cmd/broker/fake_addresses.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "cmd/broker/parsers/packets.h"

/* 198.18.0.1 leads to the gateway, and 127.64.0.1 to the init. */
#define FIRST_OVER_VETH UINT32_C(0xC6120001)
#define FIRST_RELAYED UINT32_C(0x7F400001)

static bool is_relayed(const struct broker *broker)
{
    return broker->config.files.gateway.watcher < 0;
}

static uint32_t first_address(const struct broker *broker)
{
    return is_relayed(broker) ? FIRST_RELAYED : FIRST_OVER_VETH;
}

struct known_name *fake_address_for(const struct broker *broker, const char *name)
{
    struct shared *shared = broker->shared;
    size_t index = 0;
    broker_lock(broker, 0, true);
    while (index < shared->name_count && strcmp(shared->names[index].name, name) != 0)
        index++;
    if (index == shared->name_count && index < NAMES_MAX) {
        snprintf(shared->names[index].name, HOST_BYTES_MAX, "%s", name);
        shared->name_count++;
    }
    broker_lock(broker, 0, false);
    return index < NAMES_MAX ? &shared->names[index] : NULL;
}

struct destination fake_address_resolve(const struct broker *broker, const struct destination *address)
{
    uint32_t number;
    memcpy(&number, address->address + 12, sizeof(number));
    uint32_t index = ntohl(number) - first_address(broker);
    if (!destination_is_ipv4(address) || index >= broker->shared->name_count)
        return *address;
    return (struct destination){
        .kind = DESTINATION_NAME, .name = broker->shared->names[index].name, .port = address->port};
}

static bool allows_on_any_port(const struct broker *broker, const char *name)
{
    const struct destinations *network = &broker->config.network;
    for (size_t i = 0; i < network->count; i++)
        if (destination_is_within(
                &(struct destination){.kind = DESTINATION_NAME, .name = name, .port = network->items[i].port},
                &(struct destinations){&network->items[i], 1}))
            return true;
    return false;
}

/*
 * The init cannot listen on every port. It listens on the plan's ports and on 80 and 443, so that the likeliest denied
 * connections are logged too.
 */
static void have_init_listen(const struct broker *broker, struct link *link, uint32_t address)
{
    static const uint16_t web[] = {80, 443};
    const struct destinations *network = &broker->config.network;
    for (size_t i = 0; i < network->count + COUNT_OF(web); i++) {
        uint16_t port = i < network->count ? network->items[i].port : web[i - network->count];
        bool repeated = false;
        for (size_t earlier = 0; earlier < i && earlier < network->count; earlier++)
            repeated |= network->items[earlier].port == port;
        if (!repeated)
            link_send(link, (struct frame){.kind = FRAME_LISTEN,
                                           .channel = CONTROL_CHANNEL,
                                           .head = &(struct wire_address){address, port}});
    }
}

static enum dns_outcome decide(const struct broker *broker, struct link *link, const struct dns_query *query,
                               uint32_t *address)
{
    struct destination asked = {.kind = DESTINATION_NAME, .name = query->name};
    if (!query->name[0])
        return DNS_NO_SUCH_NAME;
    if (!allows_on_any_port(broker, query->name)) {
        if (query->type == DNS_TYPE_A || query->type == DNS_TYPE_AAAA)
            broker_record(broker, &asked, CONNECTION_NOT_LISTED);
        return DNS_NO_SUCH_NAME;
    }
    /* There is no AAAA answer: a fake IPv4 address also serves for a name that has only IPv6. */
    if (query->type != DNS_TYPE_A)
        return DNS_OK;
    const struct known_name *known = fake_address_for(broker, query->name);
    if (!known) {
        broker_record(broker, &asked, CONNECTION_TOO_MANY);
        return DNS_SERVER_FAILURE;
    }
    *address = first_address(broker) + (uint32_t)(known - broker->shared->names);
    if (is_relayed(broker))
        have_init_listen(broker, link, *address);
    return DNS_OK;
}

void fake_address_answer(const struct broker *broker, struct link *link, const struct frame *query)
{
    AUTO_BUFFER struct buffer reply = {0};
    struct dns_query parsed;
    uint32_t address = 0;
    if (!dns_query_parse(query->body, query->length, &parsed))
        return;
    enum dns_outcome outcome = decide(broker, link, &parsed, &address);
    dns_append_reply(&reply, query->body, &parsed, outcome, address);
    link_send(link, (struct frame){.kind = FRAME_DATAGRAM,
                                   .channel = CONTROL_CHANNEL,
                                   .head = query->head,
                                   .body = reply.data,
                                   .length = reply.length});
}
