#include "backends/local/gateway.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/rtnetlink.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/egress/netlink.h"

#define OWN_NAMESPACE "/proc/self/ns/net"

enum { LOOPBACK = 1, BACKLOG = 512, TCP_SYN = 2, WATCHED_BYTES = 80 };

/* If the two ends have different indexes, the kernel reports the link as up at once rather than within a second. */
static const struct veth_end gateway_end = {.name = "gateway", .index = 3, .hardware = {2, 0, 0, 0, 0, 1}},
                             sandbox_end = {.name = "eth0", .index = 2, .hardware = {2, 0, 0, 0, 0, 2}};

/* Every sandbox has the same addresses, since no two share a link. 198.18.0.0/15 is never routed. */
static const struct family {
    const char *any, *gateway, *sandbox;
    unsigned link_bits, address_bits;
} ipv4 = {"0.0.0.0", "198.19.255.1", "198.19.255.2", 30, 32},
  ipv6 = {"::", "fd72:756e:7469::1", "fd72:756e:7469::2", 64, 128};

static int configure(struct mnl_socket *outside, struct mnl_socket *inside, const struct family *family)
{
    const struct route_entry default_route = {.destination = family->any,
                                              .gateway = family->gateway,
                                              .prefix_bits = 0,
                                              .device = sandbox_end.index,
                                              .table = RT_TABLE_MAIN,
                                              .type = RTN_UNICAST},
                             return_route = {.destination = family->sandbox,
                                             .gateway = NULL,
                                             .prefix_bits = family->address_bits,
                                             .device = gateway_end.index,
                                             .table = RT_TABLE_LOCAL,
                                             .type = RTN_UNICAST},
                             catch_all = {.destination = family->any,
                                          .gateway = NULL,
                                          .prefix_bits = 0,
                                          .device = LOOPBACK,
                                          .table = RT_TABLE_LOCAL,
                                          .type = RTN_LOCAL};
    if (netlink_add_address(outside, gateway_end.index, family->gateway, family->link_bits) < 0 ||
        netlink_add_address(inside, sandbox_end.index, family->sandbox, family->link_bits) < 0 ||
        netlink_add_neighbour(outside, gateway_end.index, family->sandbox, sandbox_end.hardware) < 0 ||
        netlink_add_neighbour(inside, sandbox_end.index, family->gateway, gateway_end.hardware) < 0 ||
        netlink_add_route(inside, &default_route) < 0 || netlink_add_route(outside, &return_route) < 0)
        return -1;
    return netlink_add_route(outside, &catch_all);
}

static int listen_on(uint16_t port, bool has_ipv6)
{
    struct sockaddr_in6 any_6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    struct sockaddr_in any_4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    AUTO_CLOSE int fd = socket(has_ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 ||
        (has_ipv6 ? bind(fd, (struct sockaddr *)&any_6, sizeof(any_6))
                  : bind(fd, (struct sockaddr *)&any_4, sizeof(any_4))) < 0 ||
        listen(fd, BACKLOG) < 0)
        return -1;
    return take_fd(&fd);
}

static int open_watcher(void)
{
    /* This filter accepts only TCP packets with the SYN flag, over IPv4 or IPv6. */
    struct sock_filter only_syn[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 0x60, 5, 0),
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 9),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_TCP, 0, 8),
        BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, 0),
        BPF_STMT(BPF_LD | BPF_B | BPF_IND, 13),
        BPF_STMT(BPF_JMP | BPF_JA, 3),
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 6),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_TCP, 0, 3),
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 40 + 13),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TCP_SYN, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, WATCHED_BYTES),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = {COUNT_OF(only_syn), only_syn};
    struct sockaddr_ll link = {AF_PACKET, htons(ETH_P_ALL), (int)gateway_end.index};
    AUTO_CLOSE int fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) < 0 ||
        setsockopt(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&link, sizeof(link)) < 0)
        return -1;
    return take_fd(&fd);
}

static int open_sockets(struct gateway *gateway, const struct destinations *network, bool has_ipv6, struct error *err)
{
    gateway->listeners = xcalloc(network->count, sizeof(int));
    for (size_t i = 0; i < network->count; i++) {
        const struct destination *destination = &network->items[i];
        if (!has_ipv6 && destination->kind == DESTINATION_RANGE && !destination_is_ipv4(destination))
            return fail(err, ERROR_UNSUPPORTED, "%.200s needs IPv6, which this kernel lacks", destination->text);
        int fd = listen_on(destination->port, has_ipv6);
        if (fd >= 0)
            gateway->listeners[gateway->listener_count++] = fd;
        else if (errno != EADDRINUSE) /* an earlier destination has the same port */
            return fail_errno(err, "cannot listen for %.200s", destination->text);
    }
    gateway->watcher = open_watcher();
    return gateway->watcher < 0 ? fail_errno(err, "cannot watch the sandbox's veth with a packet socket") : 0;
}

/* This leaves the process in a new network namespace; the caller must return to its own. */
static int build(struct gateway *gateway, const struct destinations *network, struct error *err)
{
    CLEANUP(netlink_close) struct mnl_socket *inside = NULL;
    CLEANUP(netlink_close) struct mnl_socket *outside = NULL;
    if (unshare(CLONE_NEWNET) < 0 || !(inside = netlink_open()) ||
        (gateway->sandbox_namespace = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC)) < 0)
        return fail_errno(err, "cannot make the sandbox's network namespace");
    /* config.json sets the same sysctl when the runtime makes the namespace. */
    AUTO_CLOSE int low_ports = open("/proc/sys/net/ipv4/ip_unprivileged_port_start", O_WRONLY | O_CLOEXEC);
    if (low_ports < 0 || write_all(low_ports, "0", 1) < 0)
        return fail_errno(err, "cannot open the sandbox's low ports");
    if (unshare(CLONE_NEWNET) < 0 || !(outside = netlink_open()))
        return fail_errno(err, "cannot make the gateway's network namespace");
    if (netlink_add_veth(outside, &gateway_end, &sandbox_end, gateway->sandbox_namespace) < 0)
        return fail_errno(err, "cannot make a veth, for which the kernel needs the module veth");
    if (netlink_link_up(inside, LOOPBACK) < 0 || netlink_link_up(outside, LOOPBACK) < 0 ||
        netlink_link_up(outside, gateway_end.index) < 0 || netlink_link_up(inside, sandbox_end.index) < 0 ||
        configure(outside, inside, &ipv4) < 0)
        return fail_errno(err, "cannot set up the sandbox's veth");
    return open_sockets(gateway, network, configure(outside, inside, &ipv6) == 0, err);
}

/* A failure aborts, because anything started from the wrong namespace would have the wrong network. */
static void return_to(int namespace)
{
    if (setns(namespace, CLONE_NEWNET) < 0)
        abort();
}

int gateway_open(struct gateway *gateway, const struct destinations *network, struct error *err)
{
    *gateway = GATEWAY_CLOSED;
    AUTO_CLOSE int host = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);
    if (host < 0 || setns(host, CLONE_NEWNET) < 0)
        return fail_errno(err, "cannot move between network namespaces");
    int outcome = build(gateway, network, err);
    return_to(host);
    return outcome;
}

int new_namespace_has_file(const char *path)
{
    AUTO_CLOSE int host = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);
    if (host < 0 || setns(host, CLONE_NEWNET) < 0 || unshare(CLONE_NEWNET) < 0)
        return -1;
    int found = access(path, F_OK) == 0;
    return_to(host);
    return found;
}
