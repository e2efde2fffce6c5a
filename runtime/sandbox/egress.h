/*
 * A sandbox's broker, as the supervisor sees it. It lives as long as the sandbox, with the destinations and routes of
 * the plan that the sandbox was started for. Its connection log starts afresh with each job.
 */
#pragma once

#include <poll.h>

#include "runtime/egress/broker_config.h"
#include "runtime/result/result.h"
#include "runtime/sandbox/backend.h"
#include "runtime/wire/frame.h"

/* Every function here does nothing for a sandbox without a broker. */
struct egress {
    int control, tunnel, connection_log;
    bool has_proxy;
    struct buffer to_broker;
};

#define EGRESS_CLOSED ((struct egress){.control = -1, .tunnel = -1, .connection_log = -1})

/* What the keeper needs to start a broker. */
struct broker_start {
    struct broker_files files;
    int config;
    char namespace_path[32];
};

#define BROKER_START_CLOSED ((struct broker_start){{-1, -1, -1, GATEWAY_CLOSED}, -1})

/* Sets the launch's network namespace, if it gets one. Close both structures whether or not this fails. */
int egress_prepare(struct egress *egress, struct broker_start *start, struct launch *launch, const struct state *state,
                   struct error *err);
/* In the keeper. */
void broker_spawn(const struct broker_start *start);
void broker_start_close(struct broker_start *start);
int egress_await(struct egress *egress, int64_t deadline, struct error *err);
void egress_close(struct egress *egress);
/* Whether a job on this class reaches the plan's address ranges only through the proxy variables. */
bool egress_needs_proxy(const struct sandbox_plan *plan, bool has_veth);

/* False if it had a broker, and that has ended. */
bool egress_is_alive(const struct egress *egress);
/* Between jobs, gives the broker the plan's rules and the secrets' values. The destinations and routes must be the
 * same. */
int egress_renew(struct egress *egress, const struct sandbox_plan *plan, const struct secrets *secrets,
                 struct error *err);

/* Appends the variables that lead to the routes and the proxy. Nothing answers there until a job begins. */
void egress_add_variables(const struct egress *egress, const struct plan *plan, const struct secrets *secrets,
                          struct buffer *to_init);
/* Opens the network to the next job, and appends the frames and variables for that. */
void egress_begin_job(struct egress *egress, const struct plan *plan, const struct secrets *secrets,
                      struct buffer *to_init);
/* While the job runs. */
void egress_take_frame(struct egress *egress, const struct frame *frame);
bool egress_is_backed_up(const struct egress *egress);
struct pollfd egress_watch(const struct egress *egress, const struct buffer *to_init);
void egress_handle(struct egress *egress, short events, struct buffer *to_init);
/* Puts the connection log in the result. With `settles`, the job's last bytes first get a moment to leave. */
void egress_end_job(struct egress *egress, const struct secrets *secrets, bool settles, struct result *result);
