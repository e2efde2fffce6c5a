#include "runtime/egress/netlink.h"

#include <arpa/inet.h>
#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <string.h>

enum { CREATE = NLM_F_CREATE | NLM_F_EXCL, HARDWARE_BYTES = 6 };

union message {
    struct nlmsghdr header;
    char bytes[4096];
};

struct mnl_socket *netlink_open(void)
{
    struct mnl_socket *netlink = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    if (netlink && mnl_socket_bind(netlink, 0, MNL_SOCKET_AUTOPID) < 0)
        netlink_close(&netlink);
    return netlink;
}

void netlink_close(struct mnl_socket **netlink)
{
    int saved_errno = errno;
    if (*netlink)
        mnl_socket_close(*netlink);
    *netlink = NULL;
    errno = saved_errno;
}

static struct nlmsghdr *begin(union message *message, uint16_t type, uint16_t flags, const void *head, size_t size)
{
    memset(message, 0, sizeof(*message));
    struct nlmsghdr *header = mnl_nlmsg_put_header(message);
    header->nlmsg_type = type;
    header->nlmsg_flags = NLM_F_REQUEST | flags;
    memcpy(mnl_nlmsg_put_extra_header(header, size), head, size);
    return header;
}

/* Sends the request, and reads the kernel's single reply into the same buffer. */
static int exchange(struct mnl_socket *netlink, union message *message)
{
    if (mnl_socket_sendto(netlink, message, message->header.nlmsg_len) < 0)
        return -1;
    ssize_t got = mnl_socket_recvfrom(netlink, message, sizeof(*message));
    return got < 0 || mnl_cb_run(message, (size_t)got, 0, 0, NULL, NULL) == MNL_CB_ERROR ? -1 : 0;
}

static unsigned char family_of(const char *address)
{
    return strchr(address, ':') ? AF_INET6 : AF_INET;
}

static void put_address(struct nlmsghdr *header, uint16_t type, const char *address)
{
    struct in6_addr bytes = {0};
    inet_pton(family_of(address), address, &bytes);
    mnl_attr_put(header, type, family_of(address) == AF_INET ? sizeof(struct in_addr) : sizeof(bytes), &bytes);
}

static void put_end(struct nlmsghdr *header, const struct veth_end *end)
{
    mnl_attr_put_strz(header, IFLA_IFNAME, end->name);
    mnl_attr_put(header, IFLA_ADDRESS, HARDWARE_BYTES, end->hardware);
    /* The default is a queue for each possible CPU, and each takes time to set up. */
    mnl_attr_put_u32(header, IFLA_NUM_TX_QUEUES, 1);
    mnl_attr_put_u32(header, IFLA_NUM_RX_QUEUES, 1);
}

int netlink_add_veth(struct mnl_socket *netlink, const struct veth_end *here, const struct veth_end *there,
                     int other_namespace)
{
    union message message;
    struct ifinfomsg link = {.ifi_index = (int)here->index}, peer_link = {.ifi_index = (int)there->index};
    struct nlmsghdr *header = begin(&message, RTM_NEWLINK, NLM_F_ACK | CREATE, &link, sizeof(link));
    put_end(header, here);
    struct nlattr *info = mnl_attr_nest_start(header, IFLA_LINKINFO);
    mnl_attr_put_strz(header, IFLA_INFO_KIND, "veth");
    struct nlattr *data = mnl_attr_nest_start(header, IFLA_INFO_DATA);
    struct nlattr *peer = mnl_attr_nest_start(header, VETH_INFO_PEER);
    memcpy(mnl_nlmsg_put_extra_header(header, sizeof(peer_link)), &peer_link, sizeof(peer_link));
    put_end(header, there);
    mnl_attr_put_u32(header, IFLA_NET_NS_FD, (uint32_t)other_namespace);
    mnl_attr_nest_end(header, peer);
    mnl_attr_nest_end(header, data);
    mnl_attr_nest_end(header, info);
    return exchange(netlink, &message);
}

int netlink_link_up(struct mnl_socket *netlink, unsigned device)
{
    union message message;
    struct ifinfomsg link = {.ifi_index = (int)device, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    begin(&message, RTM_NEWLINK, NLM_F_ACK, &link, sizeof(link));
    return exchange(netlink, &message);
}

int netlink_add_address(struct mnl_socket *netlink, unsigned device, const char *address, unsigned prefix_bits)
{
    union message message;
    struct ifaddrmsg head = {family_of(address), (unsigned char)prefix_bits, IFA_F_NODAD, RT_SCOPE_UNIVERSE, device};
    struct nlmsghdr *header = begin(&message, RTM_NEWADDR, NLM_F_ACK | CREATE, &head, sizeof(head));
    put_address(header, IFA_LOCAL, address);
    put_address(header, IFA_ADDRESS, address);
    return exchange(netlink, &message);
}

int netlink_add_neighbour(struct mnl_socket *netlink, unsigned device, const char *address, const uint8_t hardware[6])
{
    union message message;
    struct ndmsg head = {.ndm_family = family_of(address), .ndm_ifindex = (int)device, .ndm_state = NUD_PERMANENT};
    struct nlmsghdr *header = begin(&message, RTM_NEWNEIGH, NLM_F_ACK | CREATE, &head, sizeof(head));
    put_address(header, NDA_DST, address);
    mnl_attr_put(header, NDA_LLADDR, HARDWARE_BYTES, hardware);
    return exchange(netlink, &message);
}

int netlink_add_route(struct mnl_socket *netlink, const struct route_entry *route)
{
    union message message;
    unsigned char remote_scope = route->gateway ? RT_SCOPE_UNIVERSE : RT_SCOPE_LINK;
    struct rtmsg head = {
        .rtm_family = family_of(route->destination),
        .rtm_dst_len = (unsigned char)route->prefix_bits,
        .rtm_table = route->table,
        .rtm_protocol = RTPROT_BOOT,
        .rtm_scope = route->type == RTN_LOCAL ? RT_SCOPE_HOST : remote_scope,
        .rtm_type = route->type,
    };
    struct nlmsghdr *header = begin(&message, RTM_NEWROUTE, NLM_F_ACK | CREATE, &head, sizeof(head));
    if (route->prefix_bits)
        put_address(header, RTA_DST, route->destination);
    if (route->gateway)
        put_address(header, RTA_GATEWAY, route->gateway);
    mnl_attr_put_u32(header, RTA_OIF, route->device);
    return exchange(netlink, &message);
}

int netlink_is_local(struct mnl_socket *netlink, const char *address)
{
    union message message;
    struct rtmsg head = {.rtm_family = family_of(address), .rtm_dst_len = family_of(address) == AF_INET ? 32 : 128};
    put_address(begin(&message, RTM_GETROUTE, 0, &head, sizeof(head)), RTA_DST, address);
    if (exchange(netlink, &message) < 0)
        return errno == ENETUNREACH || errno == EHOSTUNREACH ? 0 : -1;
    memcpy(&head, mnl_nlmsg_get_payload(&message.header), sizeof(head));
    return head.rtm_type != RTN_UNICAST;
}
