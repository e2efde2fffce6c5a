/* Keeping each role's pool full of waiting sandboxes. A member leaves its pool when it is taken, and never returns. A
 * sandbox cannot be given a volume once it has started, so a role has a second pool for sessions on disk. */
#pragma once

#include "server/monitor/workers.h"

/* For the policy in force, which must not be freed before pools_close. */
void pools_open(void);
void pools_close(void);

/* The worker of a waiting member that suits a job or a session, or NULL. */
struct worker *pools_take(const char *role, bool needs_volume, const struct pool_key *job,
                          const struct account *account);
void pools_take_report(struct pool_member *member, const struct worker_report *report);
/* Until then, only a pool that is running low starts a member. */
void pools_put_off_refill(int64_t until);
/* Starts members, and returns when to call it again. */
int64_t pools_tick(void);

/* Fails while the pools fill for the first time, and if every role has a pool that cannot. */
int pools_check_ready(struct error *err);

struct pool_level {
    const char *role;
    size_t size, ready, ready_for_sessions;
};
/* False beyond the last pool. */
bool pools_level(size_t index, struct pool_level *level);
