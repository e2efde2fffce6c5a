/*
 * All that a broker is told: its sandbox's rules and route secrets, and the numbers of the descriptors that it
 * inherits. It travels as JSON in a memory file, and the parts of the policy in it keep their form.
 */
#pragma once

#include "runtime/egress/gateway.h"
#include "runtime/secrets/secrets.h"

/* One byte each way on the control socket. In place of READY, the broker may send the text of an error. */
enum {
    BROKER_READY = 1,
    BROKER_SETTLE, /* the job has ended */
    BROKER_SETTLED,
    BROKER_BEGIN_JOB, /* it takes connections only from this to SETTLED */
    BROKER_RENEW,     /* between jobs, with a memory file that holds a new broker config; answered with READY */
};

struct broker_files {
    int control, tunnel, connection_log;
    struct gateway gateway; /* closed if the init relays */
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
    struct destinations role_network; /* whose ranges a name may lead to */
    struct egress_settings settings;
    const char *proxy_credentials;
    struct broker_route *routes; /* in the order of their ports */
    size_t route_count;
};

/* A broker config that renews another has no `user`, and `files` is NULL. */
int broker_config_write(struct buffer *out, const struct sandbox_plan *plan, const struct secrets *secrets,
                        uint32_t user, const struct broker_files *files, struct error *err);
int broker_config_read(struct broker_config *config, struct buffer *text, struct error *err);
/* Whether every connection that is not a route's, and that the old broker config allowed, would be made the same way
 * now. */
bool broker_config_keeps_connections(const struct broker_config *old, const struct broker_config *new);
