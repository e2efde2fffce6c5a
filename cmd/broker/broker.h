/*
 * The broker is a sandbox's only way out. It runs in the host's network namespace, as a user of its own.
 *
 * Its main process answers DNS. Each allowed name gets a fake address, without being looked up, and any other name does
 * not exist. Connections come from the gateway's sockets or through the init, and a connection's destination address
 * tells which name it is for. Each connection gets a process of its own, which resolves the name, checks the address,
 * connects and relays. That code can therefore block, and a slow name or server holds up nothing else.
 */
#pragma once

#include "runtime/egress/broker_config.h"
#include "runtime/result/connection_log.h"

enum { NAMES_MAX = 1024, ADDRESSES_MAX = 16 };

struct known_name {
    char name[HOST_BYTES_MAX];
    unsigned resolved_for; /* the number of the job for which it was last resolved */
    size_t address_count;
    uint8_t addresses[ADDRESSES_MAX][16];
};

/* The memory that the broker's processes share. */
struct shared {
    unsigned job; /* counts from 1 */
    size_t name_count;
    struct known_name names[NAMES_MAX];
    volatile bool delivered[CONNECTIONS_MAX]; /* for each connection: none of the client's bytes is still on its way */
    /* For each connection: it is a route's, and nothing of its next request has been read. */
    volatile bool is_idle[CONNECTIONS_MAX];
};

struct broker {
    struct broker_config config;
    struct connection_log *connection_log;
    struct shared *shared;
};

/* One connection, in its own process. */
struct client {
    const struct broker *broker;
    int fd;
    volatile bool *delivered, *is_idle;
    struct buffer unread; /* received, but not yet used */
};

/*
 * Takes or releases a lock among the broker's processes, which is also released if its holder dies. Lock 0 guards the
 * connection log and the list of names, and lock 1 + N guards name N.
 */
void broker_lock(const struct broker *broker, size_t which, bool locked);
void broker_record(const struct broker *broker, const struct destination *target, enum connection_verdict verdict);
/* Reads a configuration from a memfd. */
int broker_read_config(struct broker_config *config, int fd, struct error *err);
_Noreturn void broker_serve(struct broker *broker);
