#include "server/monitor/caller_metrics.h"

#include <inttypes.h>
#include <string.h>

#include "server/monitor/metrics.h"
#include "server/monitor/sessions.h"
#include "server/monitor/storage.h"

static const double wait_buckets[WAIT_BUCKET_COUNT] = {0.01, 0.1, 1, 10, 60};

void caller_metrics_count_wait(struct account *account, int64_t duration)
{
    struct caller_counts *counts = &account->counts;
    double seconds = (double)duration / SECOND;
    counts->waits++;
    counts->wait_seconds += seconds;
    for (size_t i = 0; i < COUNT_OF(wait_buckets); i++)
        counts->waits_within[i] += seconds <= wait_buckets[i];
}

struct metric {
    struct buffer *out;
    const char *name;
    const struct account *account;
};

/* `label` may be NULL. */
static void add_labelled(const struct metric *metric, const char *suffix, const char *label, const char *text,
                         double value)
{
    struct buffer *out = metric->out;
    buffer_format(out, "runtier_%s%s{caller=\"", metric->name, suffix);
    for (const char *name = metric->account->name; *name; name++)
        buffer_format(out, "%s%c", strchr("\"\\\n", *name) ? "\\" : "", *name == '\n' ? 'n' : *name);
    if (label)
        buffer_format(out, "\",%s=\"%s", label, text);
    buffer_format(out, "\"} %.15g\n", value);
}

static void add(const struct metric *metric, double value)
{
    add_labelled(metric, "", NULL, NULL, value);
}

static void write_cpu(const struct metric *metric)
{
    const struct cpu_account *cpu = cpu_account_at(metric->account->number);
    add(metric, cpu ? (double)cpu->used_ns / SECOND : 0);
}

static void write_memory_time(const struct metric *metric)
{
    add(metric, account_memory_byte_seconds(metric->account));
}

static void write_runs(const struct metric *metric)
{
    for (enum status status = 0; status <= STATUS_EXEC_FAILED; status++)
        if (metric->account->counts.runs[status] || status == STATUS_EXITED)
            add_labelled(metric, "", "status", status_name(status), (double)metric->account->counts.runs[status]);
}

/* A series that starts at 0 lets Prometheus see its first increase. */
static void write_refusals(const struct metric *metric)
{
    for (enum error_code code = 0; code < ERROR_CANCELLED; code++)
        if (metric->account->counts.refusals[code] || code == ERROR_BUSY)
            add_labelled(metric, "", "code", error_code_name(code), (double)metric->account->counts.refusals[code]);
}

static void write_waits(const struct metric *metric)
{
    const struct caller_counts *counts = &metric->account->counts;
    for (size_t i = 0; i < COUNT_OF(wait_buckets); i++) {
        AUTO_FREE char *bound = xformat("%g", wait_buckets[i]);
        add_labelled(metric, "_bucket", "le", bound, (double)counts->waits_within[i]);
    }
    add_labelled(metric, "_bucket", "le", "+Inf", (double)counts->waits);
    add_labelled(metric, "_sum", NULL, NULL, counts->wait_seconds);
    add_labelled(metric, "_count", NULL, NULL, (double)counts->waits);
}

static void write_queued(const struct metric *metric)
{
    add(metric, (double)metric->account->share.waiting);
}

static void write_usage(const struct metric *metric)
{
    const struct account *account = metric->account;
    struct session_counts sessions = sessions_count(account);
    add_labelled(metric, "", "resource", "concurrency", (double)account->share.slots);
    add_labelled(metric, "", "resource", "memory", (double)account->share.memory);
    add_labelled(metric, "", "resource", "sessions", (double)(sessions.running + sessions.paused));
    add_labelled(metric, "", "resource", "storage", (double)storage_used(account));
}

static void write_quota(const struct metric *metric)
{
    const struct account *account = metric->account;
    const struct {
        const char *resource;
        uint64_t value;
    } quotas[] = {{"concurrency", account->share.slots_max},
                  {"memory", account->share.memory_max},
                  {"sessions", account->quota.sessions},
                  {"storage", account->quota.storage_bytes}};
    for (size_t i = 0; i < COUNT_OF(quotas); i++)
        if (quotas[i].value)
            add_labelled(metric, "", "resource", quotas[i].resource, (double)quotas[i].value);
}

static const struct {
    const char *name, *type, *help;
    void (*write)(const struct metric *metric);
} metrics[] = {
    {"caller_cpu_seconds_total", "counter", "CPU time of its sandboxes, with their starts.", write_cpu},
    {"caller_memory_byte_seconds_total", "counter", "The memory counted against it, times how long.",
     write_memory_time},
    {"caller_runs_total", "counter", "Its jobs, by their result's status.", write_runs},
    {"caller_refusals_total", "counter", "Its requests that were not carried out, by error code.", write_refusals},
    {"caller_queue_seconds", "histogram", "How long its requests waited for a slot.", write_waits},
    {"caller_queued", "gauge", "Its requests that wait for their turn.", write_queued},
    {"caller_usage", "gauge", "What it has now of each resource. Memory and storage are in bytes.", write_usage},
    {"caller_quota", "gauge", "What it may have of each resource.", write_quota},
};

void caller_metrics_write(struct buffer *out, const struct account *only)
{
    for (size_t i = 0; i < COUNT_OF(metrics); i++) {
        metrics_declare(out, metrics[i].name, metrics[i].type, metrics[i].help);
        for (const struct account *account = accounts_first(); account; account = account->next)
            if (!only || account == only)
                metrics[i].write(&(struct metric){out, metrics[i].name, account});
    }
}
