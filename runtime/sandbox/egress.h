/*
 * The supervisor's part in a sandbox's network. It passes the egress channels between the init and the broker, checking
 * the frames of both but reading none of their data, and tells the broker when a job begins and ends.
 */
#pragma once

#include "runtime/sandbox/broker.h"
#include "runtime/wire/link.h"
#include "runtime/wire/loop.h"

struct egress {
    struct operation operation;
    struct broker_process *broker;
    struct link *link;
    struct frame_reader from_broker;
    struct buffer to_broker;
    int64_t backed_up_since; /* 0 unless the broker is behind with its reading */
    enum { NOT_SETTLING, SETTLE_TO_ASK, SETTLE_ASKED } settling;
    int64_t settle_deadline;
    bool has_reported_loss; /* to the init */
};

/* For a sandbox without a broker, the other functions then do nothing. */
void egress_start(struct egress *egress, struct broker_process *broker, struct link *link, struct loop *loop);
void egress_free(struct egress *egress);
/* For a frame from the init that opens an egress channel or is a DNS query. */
void egress_take_unowned(struct egress *egress, const struct frame *frame);
/* While it is, the init is not to be read. */
bool egress_is_backed_up(const struct egress *egress);

/* Adds the variables that lead to the routes and the proxy. Nothing answers there until a job begins. */
void egress_add_variables(const struct egress *egress, const struct secrets *secrets, struct arena *arena,
                          struct process_plan *process);
/* Opens the network to a job. */
void egress_begin_job(struct egress *egress, const struct secrets *secrets);
/* After a job, gives its last bytes a moment to leave. */
void egress_settle(struct egress *egress);
bool egress_is_settled(const struct egress *egress);
