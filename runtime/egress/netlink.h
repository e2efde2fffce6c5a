/* The few routing requests that egress needs, on top of libmnl. These set errno. Addresses are text. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct mnl_socket;

struct veth_end {
    const char *name;
    unsigned index;
    uint8_t hardware[6];
};

struct route_entry {
    const char *destination, *gateway; /* the second may be NULL */
    unsigned prefix_bits, device;
    unsigned char table, type;
};

/* The socket stays bound to the network namespace in which it was opened. Returns NULL on failure. */
struct mnl_socket *netlink_open(void);
void netlink_close(struct mnl_socket **netlink);

int netlink_add_veth(struct mnl_socket *netlink, const struct veth_end *here, const struct veth_end *there,
                     int other_namespace);
int netlink_link_up(struct mnl_socket *netlink, unsigned device);
int netlink_add_address(struct mnl_socket *netlink, unsigned device, const char *address, unsigned prefix_bits);
int netlink_add_neighbour(struct mnl_socket *netlink, unsigned device, const char *address, const uint8_t hardware[6]);
int netlink_add_route(struct mnl_socket *netlink, const struct route_entry *route);
/* Returns 1 if the kernel would deliver a packet for this address to the host itself, or else 0. No packet is sent. */
int netlink_is_local(struct mnl_socket *netlink, const char *address);
