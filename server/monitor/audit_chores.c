#include "server/monitor/audit_chores.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/audit/events.h"
#include "runtime/audit/retention.h"
#include "runtime/base/clock.h"
#include "runtime/base/process.h"
#include "server/monitor/children.h"
#include "server/monitor/config.h"
#include "server/monitor/log.h"

/* Anyone who can connect is counted, so the records are few. Otherwise a stranger could fill the disk and stop all
 * jobs. */
#define RECORD_INTERVAL (5 * SECOND)
enum { SOURCES_MAX = 8 };
enum { RETENTION_INTERVAL_MIN_MS = 1000, RETENTION_INTERVAL_MAX_MS = 3600 * 1000 };

static struct unknown_caller unknown[SOURCES_MAX + 1]; /* the last stands for all further sources */
static size_t unknown_count;
static int64_t next_record, next_retention;
static pid_t recorder, remover;

static bool is_same_source(const struct unknown_caller *known, const struct remote_caller *caller)
{
    const char *port = strrchr(caller->origin.peer, ':');
    size_t length = port ? (size_t)(port + 1 - caller->origin.peer) : 1;
    return known->uid == caller->uid && strncmp(known->origin.peer, caller->origin.peer, length) == 0;
}

void audit_chores_note_unknown_caller(const char *request_id, const struct remote_caller *caller)
{
    size_t index = 0;
    while (index < MIN(unknown_count, SOURCES_MAX) && !is_same_source(&unknown[index], caller))
        index++;
    struct unknown_caller *source = &unknown[index];
    if (index == unknown_count) {
        unknown_count++;
        *source = (struct unknown_caller){.uid = -1};
        if (index < SOURCES_MAX) {
            *source = (struct unknown_caller){.uid = caller->uid, .origin = caller->origin};
            snprintf(source->id, sizeof(source->id), "%s", request_id);
        }
    }
    source->count++;
}

static int record_unknown_callers(const struct audit_log *log, struct error *err)
{
    for (size_t i = 0; i < unknown_count; i++)
        if (audit_unknown_caller(log, &unknown[i], err) < 0 && err->code != ERROR_AUDIT_NOT_FORWARDED)
            return -1;
    return 0;
}

static int apply_retention(const struct audit_log *log, struct error *err)
{
    return retention_apply(log, &config_policy()->server.retention, &(struct retention_totals){0}, err);
}

static pid_t start_child(int (*chore)(const struct audit_log *, struct error *), const char *failure_event)
{
    pid_t child = children_fork();
    if (child != 0)
        return child;
    const struct state *state = &config_engine()->state;
    struct audit_log log;
    struct error err;
    /* The server's sockets must not stay open for as long as this takes. */
    close_all_except((const int[]){STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, state->fd}, 4);
    int outcome = audit_open(&log, state, &err);
    log.settings = config_policy()->audit;
    if (outcome < 0 || chore(&log, &err) < 0)
        log_event("error", failure_event, KEYS("message", err.message));
    _exit(0);
}

static void start_recorder(void)
{
    recorder = start_child(record_unknown_callers, "audit_failed");
    next_record = clock_now() + RECORD_INTERVAL;
    if (recorder > 0)
        unknown_count = 0;
}

/* The end of a child wakes the monitor, so no deadline is needed while one runs. */
static int64_t tick_recorder(void)
{
    if (unknown_count && !children_include(recorder) && clock_now() >= next_record)
        start_recorder();
    return unknown_count && !children_include(recorder) ? next_record : NEVER;
}

static int64_t tick_retention(void)
{
    const struct retention *retention = &config_policy()->server.retention;
    uint64_t shortest_ms = MIN(retention->audit_ms ?: UINT64_MAX, retention->kept_ms ?: UINT64_MAX);
    if (shortest_ms == UINT64_MAX || config_options()->is_private || children_include(remover))
        return NEVER;
    if (clock_now() >= next_retention) {
        uint64_t interval_ms = MIN(MAX(shortest_ms / 10, RETENTION_INTERVAL_MIN_MS), RETENTION_INTERVAL_MAX_MS);
        remover = start_child(apply_retention, "retention_failed");
        next_retention = clock_now() + (int64_t)interval_ms * MILLISECOND;
    }
    return next_retention;
}

void audit_chores_restart(void)
{
    next_retention = 0;
}

int64_t audit_chores_tick(void)
{
    int64_t record_at = tick_recorder(), remove_at = tick_retention();
    return MIN(record_at, remove_at);
}

void audit_chores_close(void)
{
    if (unknown_count)
        start_recorder();
}
