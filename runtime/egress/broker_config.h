/*
 * The broker's configuration: its sandbox's rules and route secrets, and the numbers of the descriptors that it
 * inherits. It is passed as JSON in a memfd, and the sections that come from the policy keep the policy's syntax.
 */
#pragma once

#include "runtime/secrets/secrets.h"

/* The messages on the control socket, one byte each. In place of READY, the broker may send the text of an error. */
enum {
    BROKER_READY = 1,
    BROKER_SETTLE, /* the job has ended */
    BROKER_SETTLED,
    BROKER_BEGIN_JOB, /* the broker takes no connection before the first, and looks names up again after each */
    BROKER_RENEW,     /* between jobs, with a memfd that holds a new configuration; answered with READY */
};

/* The descriptors of a sandbox's veth and of the network namespace at its other end. */
struct gateway {
    int sandbox_namespace;
    int watcher; /* receives the SYN of each connection, even to a port where nothing listens */
    int *listeners;
    size_t listener_count;
};

#define GATEWAY_CLOSED ((struct gateway){.sandbox_namespace = -1, .watcher = -1})

void gateway_close(struct gateway *gateway);

struct broker_files {
    int control, frames, connection_log;
    struct gateway gateway; /* closed if there is no veth, and the init relays instead */
};

struct broker_route {
    struct route route;
    const char *value;
    struct bytes authorities; /* PEM; absent for the system's */
};

struct broker_config {
    struct arena arena;
    uint64_t user;
    struct broker_files files;
    struct destinations network;
    struct destinations role_network; /* an allowed name may resolve into these address ranges */
    struct egress_settings settings;
    const char *proxy_credentials;
    struct broker_route *routes; /* in the order of their ports */
    size_t route_count;
};

/* For a configuration that replaces an earlier one, `files` is NULL and `user` is ignored. */
int broker_config_write(struct buffer *out, const struct sandbox_plan *plan, const struct secrets *secrets,
                        uint32_t user, const struct broker_files *files, struct error *err);
int broker_config_read(struct broker_config *config, struct buffer *text, struct error *err);
/*
 * Returns whether every connection that the old configuration allowed, apart from routes, would be made the same way
 * under the new one.
 */
bool broker_config_keeps_connections(const struct broker_config *old, const struct broker_config *new);
