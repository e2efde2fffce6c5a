/* Keeping each role's pool full of waiting sandboxes. A member leaves its pool when it is taken, and never returns. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "server/monitor/monitor.h"
#include "server/planning/request_head.h"

#define FIRST_BACK_OFF (250 * MILLISECOND)
#define LOW_POOL_PATIENCE (50 * MILLISECOND)
#define LONGEST_BACK_OFF (60 * SECOND)

void pools_open(struct monitor *monitor)
{
    const struct policy *policy = monitor->policy;
    monitor->pools = xcalloc(policy->role_names.count, sizeof(*monitor->pools));
    for (size_t i = 0; i < policy->role_names.count; i++)
        if (policy->roles[i].pool.size && !monitor->options->is_private)
            monitor->pools[monitor->pool_count++].role = &policy->roles[i];
}

static void leave_pool(struct worker *member)
{
    --*(member->state == WORKER_STARTING ? &member->pool->starting : &member->pool->waiting);
    member->pool = NULL;
}

static void retire(struct worker *member)
{
    leave_pool(member);
    worker_dismiss(member);
}

void pools_close(struct monitor *monitor)
{
    for (struct worker *worker = monitor->workers; worker; worker = worker->next)
        if (worker->pool)
            retire(worker);
    free(monitor->pools);
    monitor->pools = NULL;
    monitor->pool_count = 0;
}

/* The name of a role's image may have come to mean another one since its members started. */
static void retire_outdated(struct monitor *monitor, const struct pool *pool)
{
    CLEANUP(request_head_free) struct request_head head;
    struct error err;
    request_head_of_role(&head, pool->role->name, pool->role->pool.language);
    struct pool_key current = request_head_plan(&head, &monitor->engine, monitor->policy, &err) == 0
                                  ? pool_key_of(&head.plan)
                                  : (struct pool_key){0};
    for (struct worker *member = monitor->workers; member; member = member->next)
        if (member->pool == pool && member->state == WORKER_WAITING && !pool_key_serves(&member->pool_key, &current))
            retire(member);
}

struct worker *pool_take(struct monitor *monitor, const struct queued_request *request)
{
    struct worker *oldest = NULL;
    const struct pool *passed_over = NULL;
    for (struct worker *member = monitor->workers; member; member = member->next) {
        if (!member->pool || member->state != WORKER_WAITING || strcmp(member->pool->role->name, request->role) != 0)
            continue;
        if (pool_key_serves(&member->pool_key, &request->pool_key))
            oldest = member;
        else
            passed_over = member->pool;
    }
    if (oldest) {
        oldest->pool->failures = 0;
        oldest->pool->last_taken = clock_now();
        leave_pool(oldest);
    } else if (passed_over) {
        retire_outdated(monitor, passed_over);
    }
    return oldest;
}

static void back_off(struct pool *pool, const struct error *cause)
{
    pool->problem = *cause;
    pool->retry_at = clock_now() + MIN(FIRST_BACK_OFF << MIN(pool->failures, 10), LONGEST_BACK_OFF);
    pool->failures++;
    log_event("error", "pool_member_lost", KEYS("role", pool->role->name, "message", cause->message));
}

void pool_take_report(struct worker *member, const struct worker_report *report)
{
    struct pool *pool = member->pool;
    if (report->kind != REPORT_WAITING) {
        if (report->note.code != ERROR_NONE)
            back_off(pool, &report->note);
        else
            pool->failures = 0;
        retire(member);
        return;
    }
    if (report->note.code != ERROR_NONE && !pool->has_filled && pool->waiting == 0)
        log_event("warning", "pool", KEYS("role", pool->role->name, "message", report->note.message));
    member->state = WORKER_WAITING;
    member->pool_key = report->pool_key;
    member->memory_in_pool = report->memory_held;
    pool->starting--;
    pool->has_filled |= ++pool->waiting == pool->role->pool.size;
    pool->problem.code = ERROR_NONE;
}

/* The emptiest pool that may start a member now. While jobs are starting or ending, only one that is running low may.
 */
static struct pool *neediest(const struct monitor *monitor, int64_t *wake)
{
    struct pool *found = NULL;
    int64_t now = clock_now();
    for (struct pool *pool = monitor->pools; pool < monitor->pools + monitor->pool_count; pool++) {
        size_t members = pool->starting + pool->waiting, size = pool->role->pool.size;
        /* A small pool is low after one job, and still keeps out of that job's way. */
        int64_t latest = 2 * (members + 1) < size ? 0
                         : 2 * members < size     ? pool->last_taken + LOW_POOL_PATIENCE
                                                  : NEVER;
        int64_t earliest = MAX(pool->retry_at, MIN(latest, monitor->refill_after));
        if (members == size || (pool->problem.code != ERROR_NONE && pool->starting))
            continue;
        if (now < earliest)
            *wake = MIN(*wake, earliest);
        else if (!found || members < found->starting + found->waiting)
            found = pool;
    }
    return found;
}

int64_t pools_tick(struct monitor *monitor)
{
    static size_t cpus;
    size_t starting = 0;
    int64_t wake = NEVER;
    cpus = cpus ? cpus : (size_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
    for (size_t i = 0; i < monitor->pool_count; i++)
        starting += monitor->pools[i].starting;
    for (struct pool *pool; starting < cpus && (pool = neediest(monitor, &wake)); starting++) {
        struct error err;
        if (worker_start(monitor, pool, &err))
            pool->starting++;
        else
            back_off(pool, &err);
        wake = MIN(wake, pool->retry_at > clock_now() ? pool->retry_at : NEVER);
    }
    return wake;
}

int pools_check_ready(const struct monitor *monitor, struct error *err)
{
    /* A reload's new pools do not make a serving server unready. */
    static bool was_ready;
    size_t broken = 0;
    for (const struct pool *pool = monitor->pools; !was_ready && pool < monitor->pools + monitor->pool_count; pool++) {
        if (!pool->has_filled && !pool->failures)
            return fail(err, ERROR_SERVER_UNAVAILABLE, "a pool has not filled yet");
        broken += !pool->has_filled && !pool->waiting;
    }
    if (broken && broken == monitor->policy->role_names.count)
        return fail(err, ERROR_SERVER_UNAVAILABLE, "no role's pool can start a sandbox; the server's log says why");
    was_ready = true;
    return 0;
}
