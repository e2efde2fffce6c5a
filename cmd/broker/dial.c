#include "cmd/broker/dial.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "cmd/broker/fake_addresses.h"
#include "cmd/broker/parsers/address.h"
#include "runtime/base/files.h"
#include "runtime/base/http.h"
#include "runtime/base/sockets.h"
#include "runtime/base/text.h"
#include "runtime/egress/netlink.h"

/* An address gets the shorter timeout if there are others left to try. */
enum { CONNECT_SECONDS = 30, NEXT_ADDRESS_SECONDS = 3 };

struct addresses {
    struct destination items[ADDRESSES_MAX];
    size_t count;
};

struct destination destination_of_socket_address(const struct sockaddr *address)
{
    const struct sockaddr_in6 *ipv6 = (const struct sockaddr_in6 *)address;
    const struct sockaddr_in *ipv4 = (const struct sockaddr_in *)address;
    uint8_t mapped[16] = {[10] = 0xFF, [11] = 0xFF};
    if (address->sa_family == AF_INET6)
        return destination_of_address(ipv6->sin6_addr.s6_addr, ntohs(ipv6->sin6_port));
    memcpy(mapped + 12, &ipv4->sin_addr, 4);
    return destination_of_address(mapped, ntohs(ipv4->sin_port));
}

static const struct pinned_host *find_pinned(const struct broker *broker, const struct destination *target)
{
    const struct egress_settings *settings = &broker->config.settings;
    for (size_t i = 0; target->kind == DESTINATION_NAME && i < settings->host_count; i++)
        if (strcmp(settings->hosts[i].name.name, target->name) == 0)
            return &settings->hosts[i];
    return NULL;
}

static void look_up(struct known_name *known)
{
    struct addrinfo *found = NULL;
    known->address_count = 0;
    if (getaddrinfo(known->name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return;
    for (const struct addrinfo *at = found; at && known->address_count < ADDRESSES_MAX; at = at->ai_next) {
        struct destination address = destination_of_socket_address(at->ai_addr);
        memcpy(known->addresses[known->address_count++], address.address, sizeof(address.address));
    }
    freeaddrinfo(found);
}

/*
 * A name is looked up only once for each job, so that a second DNS answer cannot differ from the one that was checked.
 */
static bool find_addresses(const struct broker *broker, const struct destination *target, struct addresses *addresses)
{
    const struct pinned_host *pinned = find_pinned(broker, target);
    *addresses = (struct addresses){0};
    if (pinned || target->kind == DESTINATION_RANGE) {
        addresses->items[addresses->count++] =
            destination_of_address(pinned ? pinned->address.address : target->address, target->port);
        return true;
    }
    struct known_name *known = fake_address_for(broker, target->name);
    if (!known)
        return false;
    size_t lock = 1 + (size_t)(known - broker->shared->names);
    broker_lock(broker, lock, true);
    if (known->resolved_for != broker->shared->job || known->address_count == 0)
        look_up(known);
    known->resolved_for = broker->shared->job;
    for (; addresses->count < known->address_count; addresses->count++)
        addresses->items[addresses->count] = destination_of_address(known->addresses[addresses->count], target->port);
    broker_lock(broker, lock, false);
    return true;
}

static bool is_another_host(const struct destination *address)
{
    CLEANUP(netlink_close) struct mnl_socket *netlink = netlink_open();
    struct destination plain = address_unwrapped(address);
    return netlink && netlink_is_local(netlink, HOST_TEXT(address)) == 0 &&
           netlink_is_local(netlink, HOST_TEXT(&plain)) == 0;
}

static void drop_forbidden(const struct broker *broker, struct addresses *addresses)
{
    size_t kept = 0;
    for (size_t i = 0; i < addresses->count; i++) {
        const struct destination *address = &addresses->items[i];
        if (address_is_listed(address, &broker->config.role_network) ||
            (address_is_public(address) && is_another_host(address)))
            addresses->items[kept++] = *address;
    }
    addresses->count = kept;
}

/*
 * The connection is begun without blocking because of libcurl 7.88. It calls connect again on a socket that it is told
 * is connected, which Linux tolerates only after a non-blocking connect.
 */
static bool connect_within(int fd, const void *address, socklen_t length, int seconds)
{
    struct pollfd watched = {fd, POLLOUT, 0};
    if (connect(fd, address, length) < 0 && errno != EINPROGRESS)
        return false;
    return poll(&watched, 1, seconds * 1000) > 0 && watched.revents == POLLOUT && fcntl(fd, F_SETFL, 0) == 0;
}

static int connect_to_any(const struct addresses *addresses)
{
    for (size_t i = 0; i < addresses->count; i++) {
        const struct destination *address = &addresses->items[i];
        struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(address->port)};
        struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(address->port)};
        memcpy(&ipv6.sin6_addr, address->address, sizeof(ipv6.sin6_addr));
        memcpy(&ipv4.sin_addr, address->address + 12, sizeof(ipv4.sin_addr));
        bool is_ipv4 = destination_is_ipv4(address);
        AUTO_CLOSE int fd = socket(is_ipv4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (fd < 0)
            continue;
        int seconds = i + 1 < addresses->count ? NEXT_ADDRESS_SECONDS : CONNECT_SECONDS;
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
        if (is_ipv4 ? connect_within(fd, &ipv4, sizeof(ipv4), seconds)
                    : connect_within(fd, &ipv6, sizeof(ipv6), seconds))
            return take_fd(&fd);
    }
    return -1;
}

/* CONNECT is always used, even for plain HTTP, so that the proxy never chooses a server by what the job wrote. */
static bool connect_through_proxy(const struct broker *broker, int fd, const struct destination *target)
{
    char address[48];
    const char *host = destination_host(address, target), *credentials = broker->config.proxy_credentials;
    AUTO_FREE char *authority =
        strchr(host, ':') ? xformat("[%s]:%u", host, target->port) : xformat("%s:%u", host, target->port);
    AUTO_BUFFER struct buffer request = {0}, reply = {0};
    buffer_format(&request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", authority, authority);
    if (credentials) {
        buffer_add(&request, "Proxy-Authorization: Basic ");
        base64_append(&request, credentials, strlen(credentials));
        buffer_add(&request, "\r\n");
    }
    buffer_add(&request, "\r\n");
    socket_set_timeouts(fd, CONNECT_SECONDS);
    if (write_all(fd, request.data, request.length) < 0)
        return false;
    /* The reply is read a byte at a time, since what follows it belongs to the server. */
    long head = 0;
    while (head == 0 && read(fd, buffer_reserve(&reply, 1), 1) == 1) {
        buffer_commit(&reply, 1);
        if (reply.data[reply.length - 1] == '\n' || reply.length == HTTP_HEAD_MAX)
            head = http_head_length(reply.data, reply.length);
    }
    return head > 0 && http_response_status(reply.data) / 100 == 2;
}

static enum connection_verdict check_and_connect(const struct broker *broker, const struct destination *target,
                                                 bool named_by_policy, int *fd)
{
    const struct egress_settings *settings = &broker->config.settings;
    bool pinned = find_pinned(broker, target) != NULL;
    bool proxied = settings->proxy.text && !pinned && !destination_is_within(target, &settings->direct);
    struct addresses addresses;
    if (!find_addresses(broker, target, &addresses))
        return CONNECTION_TOO_MANY;
    /* Behind a proxy, the host often cannot resolve outside names, so that is not an error. */
    bool resolved = addresses.count > 0;
    if (!resolved && !proxied)
        return CONNECTION_UNRESOLVED;
    if (!pinned && !(named_by_policy && target->kind == DESTINATION_RANGE))
        drop_forbidden(broker, &addresses);
    if (resolved && addresses.count == 0)
        return CONNECTION_FORBIDDEN_ADDRESS;

    broker_record(broker, target, CONNECTION_ALLOWED);
    if ((proxied && !find_addresses(broker, &settings->proxy.server, &addresses)) ||
        (*fd = connect_to_any(&addresses)) < 0)
        return CONNECTION_UNREACHABLE;
    return !proxied || connect_through_proxy(broker, *fd, target) ? CONNECTION_ALLOWED : CONNECTION_PROXY_REFUSED;
}

int dial(const struct broker *broker, const struct destination *target, bool named_by_policy,
         enum connection_verdict *verdict)
{
    AUTO_CLOSE int fd = -1;
    *verdict = check_and_connect(broker, target, named_by_policy, &fd);
    if (*verdict != CONNECTION_ALLOWED) {
        broker_record(broker, target, *verdict);
        return -1;
    }
    socket_set_timeouts(fd, 0);
    return take_fd(&fd);
}
