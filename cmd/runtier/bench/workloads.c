/* Runs the built-in workloads, which time and check themselves. */
#include <stdlib.h>
#include <string.h>

#include "cmd/runtier/bench/bench.h"
#include "runtime/base/embed.h"
#include "runtime/base/text.h"

EMBED(workloads_source, "cmd/runtier/bench/workloads.py");

static const struct workload {
    const char *name, *title;
    bool needs_broker;
} workloads[] = {
    {"imports", "Starting Python and importing modules"},
    {"csv", "Analysing a CSV file"},
    {"compute", "CPU-bound Python"},
    {"syscalls", "Cheap system calls"},
    {"small-files", "Writing, reading and removing many small files"},
    {"large-file", "Writing and reading one large file"},
    {"sqlite", "SQLite transactions"},
    {"compile", "Compiling and running C"},
    {"spawn", "Spawning processes"},
    {"http", "HTTP over loopback"},
    {"egress", "HTTP to the host, through the egress broker", true},
};

/* Workloads that share a sandbox. */
struct batch {
    const struct workload *items[COUNT_OF(workloads)];
    size_t count;
    bool is_dropped[COUNT_OF(workloads)][RUNNERS_MAX];
};

const char *workloads_text(void)
{
    return workloads_source;
}

struct names workload_names(struct arena *arena)
{
    struct names names = {0};
    for (size_t i = 0; i < COUNT_OF(workloads); i++)
        names_add(arena, &names, workloads[i].name);
    return names;
}

static int run_batch(struct bench *bench, const struct runner *runner, const struct batch *batch, bool is_counted,
                     struct timing *timing, struct error *err)
{
    CLEANUP(request_free) struct request request = {.language = PYTHON_LANGUAGE, .has_args = true};
    CLEANUP(plan_free) struct plan plan;
    CLEANUP(test_run_free) struct test_run run = {0};
    struct arena *arena = &request.arena;
    request.code = (struct bytes){workloads_source, strlen(workloads_source)};
    request.role =
        !runner->class ? "plain-1" : role_for(arena, batch->items[0]->needs_broker ? "served" : "plain", runner);
    const char *counted_scale = bench->quick ? "0.1" : "1";
    names_add(arena, &request.args, is_counted ? counted_scale : "0.01");
    names_add(arena, &request.args,
              arena_format(arena, "%s:%u", runner->class ? SERVED_NAME : "127.0.0.1", bench->listener.ports[0]));
    names_add(arena, &request.args, bench->listener.token);
    for (size_t i = 0; i < batch->count; i++)
        names_add(arena, &request.args, batch->items[i]->name);
    if (plan_make(&plan, &bench->policy, &request, err) < 0)
        return -1;
    if (!runner->class)
        return external_run(bench, runner, &plan, timing, err);
    test_run_execute(&run, &bench->engine, &plan, runner->class, SANDBOX_FOR_ONE_JOB, bench->cancel);
    buffer_add(&timing->output, test_run_output(&run));
    timing->cpu_ns = (int64_t)run.result.usage.cpu_ns;
    return result_exit_code(&run.result) == 0
               ? 0
               : fail(err, ERROR_SANDBOX_FAILED, "%s", test_run_describe_end(arena, &run));
}

static int sample(struct bench *bench, const struct runner *runner, void *context, bool is_counted, struct error *err)
{
    struct batch *batch = context;
    struct results *results = &bench->results;
    struct timing timing = {0};
    int outcome = run_batch(bench, runner, batch, is_counted, &timing, err);
    char *lines = timing.output.data;
    for (size_t i = 0; outcome == 0 && i < batch->count; i++) {
        const struct workload *workload = batch->items[i];
        const struct row row = {.name = workload->name, .title = workload->title, .topic = TOPIC_WORK, .unit = UNIT_MS};
        const char *line = strsep(&lines, "\n"), *space = line ? strchr(line, ' ') : NULL;
        const char *answer = space ? space + 1 : "fail it gave no answer";
        bool *is_dropped = &batch->is_dropped[i][runner - bench->runners];
        if (!*is_dropped && !starts_with(answer, "ok ")) {
            AUTO_FREE char *what = xformat("%s on %s", workload->name, runner->about.name);
            results_skip(results, what, answer + strnlen(answer, strlen("fail ")),
                         !starts_with(answer, "skip ") && runner->about.kind != KIND_PEER);
            row_drop_series(results_row(results, &row), runner->about.name);
            *is_dropped = true;
        }
        if (*is_dropped || !is_counted)
            continue;
        struct series *series =
            bench_record(bench, &row, runner, NO_SANDBOX, milliseconds(labs(strtol(answer + strlen("ok "), NULL, 10))));
        /* A job is not a child of its peer, so the peer's CPU time does not include the job's. */
        if (batch->count == 1 && runner->about.kind != KIND_PEER)
            samples_add(results, &series->cpu_ms, milliseconds(timing.cpu_ns));
    }
    buffer_free(&timing.output);
    return outcome;
}

static int measure_batch(struct bench *bench, struct batch *batch, struct error *err)
{
    bool with_peers = !bench->quick && !batch->items[0]->needs_broker;
    unsigned kinds = 1U << KIND_UNSANDBOXED | 1U << KIND_CLASS | (unsigned)with_peers << KIND_PEER;
    const char *name = batch->count == 1 ? batch->items[0]->name : "the workloads";
    for (const struct runner *peer = bench->runners; peer < bench->runners + bench->runner_count; peer++)
        if (peer->about.kind == KIND_PEER && !with_peers)
            results_skip(&bench->results, arena_format(&bench->arena, "%s on %s", name, peer->about.name),
                         batch->items[0]->needs_broker ? "it has no broker" : "--quick leaves that out", false);
    return bench_measure(
        bench,
        &(struct measurement){
            .name = name, .rounds = 9, .quick_rounds = 6, .kinds = kinds, .sample = sample, .context = batch},
        err);
}

/* With --quick the workloads share a sandbox, because starting one for each would take longer than the work. */
int measure_workloads(struct bench *bench, const struct names *chosen, struct error *err)
{
    struct batch batch = {0};
    for (const struct workload *workload = workloads; workload < workloads + COUNT_OF(workloads); workload++) {
        if (names_contain(chosen, workload->name))
            batch.items[batch.count++] = workload;
        bool is_last = workload + 1 == workloads + COUNT_OF(workloads);
        if (!batch.count || (bench->quick && !is_last && !workload[1].needs_broker))
            continue;
        if (measure_batch(bench, &batch, err) < 0)
            return -1;
        batch = (struct batch){0};
    }
    return 0;
}
