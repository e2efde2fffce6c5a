/*
 * A sandbox's broker process, as its supervisor controls it. It lives as long as the sandbox, with the destinations and
 * routes of the plan that the sandbox was started for. For a sandbox without one, every function here does nothing.
 */
#pragma once

#include <sys/types.h>

#include "runtime/egress/broker_config.h"
#include "runtime/result/result.h"

struct broker_process {
    int control, frames; /* -1 once the broker has been lost */
    int connection_log;  /* -1 if there never was a broker */
    bool has_proxy;
};

#define BROKER_PROCESS_CLOSED ((struct broker_process){.control = -1, .frames = -1, .connection_log = -1})

/* The broker's own ends, which a backend needs in order to start it. */
struct broker_start {
    struct broker_files files;
    int config;
};

#define BROKER_START_CLOSED ((struct broker_start){{-1, -1, -1, GATEWAY_CLOSED}, -1})

/* If the sandbox has a veth, open the start's gateway first. Close both structures whether or not this fails. */
int broker_prepare(struct broker_process *broker, struct broker_start *start, const struct sandbox_plan *plan,
                   const struct secrets *secrets, uint32_t user, struct error *err);
/* Starts it as a child of the caller, and returns its pid, or -1. */
pid_t broker_spawn(const struct broker_start *start);
void broker_start_close(struct broker_start *start);
int broker_await(struct broker_process *broker, int64_t deadline, struct error *err);
/* Closes its sockets, which makes it exit. Its connection log can still be read. */
void broker_lose(struct broker_process *broker);
void broker_close(struct broker_process *broker);

/* Whether a job reaches the plan's address ranges only through the proxy variables. */
bool broker_needs_proxy(const struct sandbox_plan *plan, bool has_veth);
/* False if there was one, and it has ended. */
bool broker_is_alive(const struct broker_process *broker);
/* Gives it the plan's rules and the secrets' values. The destinations and routes must be the same as before. */
int broker_renew(struct broker_process *broker, const struct sandbox_plan *plan, const struct secrets *secrets,
                 struct error *err);
/* Moves what it has logged since the last call into the result. */
void broker_take_log(struct broker_process *broker, const struct secrets *secrets, struct result *result);
