/* /metrics, in Prometheus's text format. Labels are roles' names, which are DNS labels and need no escaping. */
#include <inttypes.h>
#include <string.h>

#include "server/monitor/monitor.h"

enum { STATUS_LABEL_END = 600, STATUS_COUNT = STATUS_EXEC_FAILED + 1 };

static const double bucket_seconds[] = {0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600};

/* The first index of each array is whether the run was warm. */
struct role_metrics {
    struct role_metrics *next;
    char role[SESSION_NAME_MAX + 1];
    uint64_t runs[2][STATUS_COUNT], within[2][COUNT_OF(bucket_seconds)], count[2];
    double seconds[2];
};

struct metrics {
    uint64_t replies[STATUS_LABEL_END];
    struct role_metrics *roles;
};

static struct metrics *metrics_of(struct monitor *monitor)
{
    return monitor->metrics ? monitor->metrics : (monitor->metrics = xcalloc(1, sizeof(*monitor->metrics)));
}

void metrics_count_reply(struct monitor *monitor, unsigned label)
{
    metrics_of(monitor)->replies[label % STATUS_LABEL_END]++;
}

void metrics_count_run(struct monitor *monitor, const struct queued_request *request,
                       const struct worker_report *report)
{
    struct role_metrics **link = &metrics_of(monitor)->roles;
    while (*link && strcmp((*link)->role, request->role) != 0)
        link = &(*link)->next;
    if (!*link) {
        *link = xcalloc(1, sizeof(**link));
        memcpy((*link)->role, request->role, sizeof(request->role));
    }
    struct role_metrics *role = *link;
    double seconds = (double)(clock_now() - request->arrived) / SECOND;
    role->runs[report->warm][report->status]++;
    role->count[report->warm]++;
    role->seconds[report->warm] += seconds;
    for (size_t i = 0; i < COUNT_OF(bucket_seconds); i++)
        role->within[report->warm][i] += seconds <= bucket_seconds[i];
}

static void declare(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_format(out, "# HELP runtier_%s %s\n# TYPE runtier_%s %s\n", name, help, name, type);
}

static void write_gauge(struct buffer *out, const char *name, const char *help, uint64_t value)
{
    declare(out, name, "gauge", help);
    buffer_format(out, "runtier_%s %" PRIu64 "\n", name, value);
}

static void write_durations(struct buffer *out, const struct role_metrics *role, bool warm)
{
    AUTO_FREE char *labels = xformat("role=\"%s\",warm=\"%s\"", role->role, warm ? "true" : "false");
    for (size_t i = 0; i < COUNT_OF(bucket_seconds); i++)
        buffer_format(out, "runtier_run_seconds_bucket{%s,le=\"%g\"} %" PRIu64 "\n", labels, bucket_seconds[i],
                      role->within[warm][i]);
    buffer_format(out, "runtier_run_seconds_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", labels, role->count[warm]);
    buffer_format(out, "runtier_run_seconds_sum{%s} %.6f\n", labels, role->seconds[warm]);
    buffer_format(out, "runtier_run_seconds_count{%s} %" PRIu64 "\n", labels, role->count[warm]);
}

static void write_counters(struct buffer *out, const struct metrics *metrics)
{
    declare(out, "http_responses_total", "counter", "Responses, by status code.");
    for (int status = 0; status < STATUS_LABEL_END; status++)
        if (metrics->replies[status])
            buffer_format(out, "runtier_http_responses_total{code=\"%d\"} %" PRIu64 "\n", status,
                          metrics->replies[status]);
    declare(out, "runs_total", "counter", "Requests to run a job, by their result's status.");
    for (const struct role_metrics *role = metrics->roles; role; role = role->next)
        for (int warm = 0; warm < 2; warm++)
            for (enum status status = 0; status <= STATUS_EXEC_FAILED; status++)
                if (role->runs[warm][status])
                    buffer_format(out, "runtier_runs_total{role=\"%s\",status=\"%s\",warm=\"%s\"} %" PRIu64 "\n",
                                  role->role, status_name(status), warm ? "true" : "false", role->runs[warm][status]);
    declare(out, "run_seconds", "histogram", "From a request's arrival to its result, with the wait in the queue.");
    for (const struct role_metrics *role = metrics->roles; role; role = role->next)
        for (int warm = 0; warm < 2; warm++)
            if (role->count[warm])
                write_durations(out, role, warm);
}

void metrics_write(const struct monitor *monitor, struct buffer *out)
{
    static const struct metrics none;
    struct load load = admission_load(monitor);
    size_t sessions = 0, leaving = 0;
    for (const struct worker *worker = monitor->workers; worker; worker = worker->next) {
        sessions += worker->session != NULL;
        leaving += worker->state == WORKER_LEAVING;
    }
    write_counters(out, monitor->metrics ? monitor->metrics : &none);
    write_gauge(out, "running", "Jobs that are running.", load.running);
    write_gauge(out, "queued", "Requests that wait for their turn.", load.waiting);
    write_gauge(out, "memory_committed_bytes", "What counts against server.memory.", load.memory);
    write_gauge(out, "sessions", "Open sessions.", sessions);
    write_gauge(out, "sandboxes_ending", "Used sandboxes that are being torn down.", leaving);
    declare(out, "pool_size", "gauge", "How many members a role's pool is to have.");
    for (const struct pool *pool = monitor->pools; pool < monitor->pools + monitor->pool_count; pool++)
        buffer_format(out, "runtier_pool_size{role=\"%s\"} %zu\n", pool->role->name, pool->role->pool.size);
    declare(out, "pool_ready", "gauge", "Members that wait for a job.");
    for (const struct pool *pool = monitor->pools; pool < monitor->pools + monitor->pool_count; pool++)
        buffer_format(out, "runtier_pool_ready{role=\"%s\"} %zu\n", pool->role->name, pool->waiting);
}
